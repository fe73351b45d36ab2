# @package _global_
# The quickest route to a usable model: one epoch of a narrow network.
defaults:
  - override /model: narrow
  - override /optimizer: quick
epochs: 1
