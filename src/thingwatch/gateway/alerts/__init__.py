"""Alerts as words and as EVE, and the receivers that take them."""
