# Merges within the epoch, with a derived period and momentum.
name: auto
