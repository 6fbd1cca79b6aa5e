"""Scans, floods, guessing and retries, from sums over windows of time."""
