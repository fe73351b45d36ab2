"""Graphs of HMM states, and the Viterbi beam search that both aligns and decodes."""
