"""Finds malware and attacks on IoT networks from traffic, executables and memory features."""

__version__ = "0.1.0"
