"""Training on tables and on single flows."""
