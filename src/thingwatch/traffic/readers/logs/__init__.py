"""Zeek and Suricata logs to flows."""
