# Small steps without decay, for a few thousand letters.
name: natural
rate: 0.02
minibatch: 64
weight_decay: 0.0
max_change: 4.0
