"""Shared types, errors, limits and atomic writes."""
