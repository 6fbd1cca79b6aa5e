"""Verdicts to text, JSON, CSV, HTML and alerts."""
