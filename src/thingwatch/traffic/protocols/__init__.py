"""Parsers that report what protocols say, and judge nothing."""
