# The rate falls linearly to zero at the last step.
name: anneal
