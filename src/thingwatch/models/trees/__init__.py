"""Boosted trees, run by a compiled kernel."""
