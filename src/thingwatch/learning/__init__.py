"""Splits, metrics, the training loop, networks, search and recipes."""
