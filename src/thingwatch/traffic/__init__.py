"""Captures, logs and flow exports, through one engine, to findings and device verdicts."""
