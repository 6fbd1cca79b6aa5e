"""Auditing, splitting and scoring labelled tables."""
