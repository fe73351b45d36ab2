"""Readers for what `data=` names. Each yields utterances that a worker can then read."""
