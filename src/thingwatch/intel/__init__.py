"""Indicator lists and allow rules."""
