# `natural` for a run of one epoch, which is too short to overfit.
name: natural
rate: 0.003
minibatch: 1024
weight_decay: 0.6
max_change: 1.0
rank: 32
output_samples: 16
