"""Sends each input to its kind of evidence, over cores or a cluster."""
