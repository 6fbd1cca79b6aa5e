"""Trains the detector for ELF files from lists of their TLSH digests."""
