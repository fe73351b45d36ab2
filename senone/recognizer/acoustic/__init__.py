"""From transcribed speech to HMMs over tied states: statistics, the tree and alignment."""
