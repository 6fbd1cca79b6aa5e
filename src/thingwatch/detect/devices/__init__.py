"""Devices over time: who each one is, what is usual for it, and its incidents."""
