"""Splits, audit, metrics, plots and the report."""
