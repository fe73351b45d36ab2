# Plain averaging, once an epoch.
name: epoch
momentum: 0.0
bits: 32
