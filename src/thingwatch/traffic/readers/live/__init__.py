"""Inputs that do not end: an interface, a pipe and a growing log."""
