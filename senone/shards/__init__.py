"""Corpora in, HDF5 shards out, frames back."""
