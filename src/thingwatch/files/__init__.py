"""Executables, images and archives: what a file is, its checks and its byte image."""
