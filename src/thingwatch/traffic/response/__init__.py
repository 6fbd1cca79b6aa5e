"""From a finding to the fix: whom a device talked to, its story, and whom to block."""
