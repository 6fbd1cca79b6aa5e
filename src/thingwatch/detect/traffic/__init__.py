"""Windows of traffic to one verdict a device."""
