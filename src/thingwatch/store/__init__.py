"""Devices, baselines and incidents in SQLite."""
