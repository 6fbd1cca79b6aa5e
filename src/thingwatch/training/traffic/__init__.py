"""Trains the device detector."""
