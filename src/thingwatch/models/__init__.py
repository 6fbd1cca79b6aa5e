"""The model folder, and running it."""
