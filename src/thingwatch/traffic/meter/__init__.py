"""Packets to Zeek-compatible flows: Numba kernels over chunks, in a table of bounded size."""
