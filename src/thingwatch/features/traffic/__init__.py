"""Flows to windows: what a host, or a pair of hosts, did over a span of time."""
