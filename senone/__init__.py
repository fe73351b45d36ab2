"""Senone: a distributed trainer for hybrid HMM/DNN acoustic models."""
