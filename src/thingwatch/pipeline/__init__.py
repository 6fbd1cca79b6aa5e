"""Wires inputs to verdicts once, for the command line, Python and HTTP alike."""
