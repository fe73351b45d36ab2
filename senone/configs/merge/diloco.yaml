# The outer optimiser of Douillard et al. (arXiv 2311.08105), whose inner one is optimizer=adamw.
name: diloco
steps: 500
momentum: 0.9
rate: 0.7
