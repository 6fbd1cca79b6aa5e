"""Scores to verdicts with evidence."""
