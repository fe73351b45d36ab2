"""Readers for what `labels=` names. Each yields one state id a frame."""
