"""Shards in, model out."""
