# `natural` for a run of one epoch, which is too short to overfit.
name: natural
rate: 0.004
minibatch: 1024
weight_decay: 1.0
max_change: 1.3
rank: 32
output_samples: 16
