# @package _global_
# For g2p: the network of Sejnowski and Rosenberg (1987), on its own.
defaults:
  - override /model: nettalk
  - override /optimizer: nettalk
epochs: 30
validate: false
ngram_weight: 0.0
