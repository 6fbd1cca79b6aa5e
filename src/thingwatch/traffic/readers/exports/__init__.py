"""Flow exports: NetFlow and IPFIX, and the text that Argus and nfdump print."""
