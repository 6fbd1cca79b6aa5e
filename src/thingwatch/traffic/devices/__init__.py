"""Which hosts are devices, and what they and their peers are called."""
