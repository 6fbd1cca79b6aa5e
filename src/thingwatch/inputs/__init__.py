"""Files and streams to records."""
