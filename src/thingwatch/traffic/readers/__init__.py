"""Captures, logs and flow exports as batches."""
