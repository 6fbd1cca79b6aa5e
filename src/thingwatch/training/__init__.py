"""Recipes, networks, the training loop and export."""
