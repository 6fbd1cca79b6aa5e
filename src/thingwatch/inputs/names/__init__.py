"""Names that packets reveal: of peers by DNS, and of devices by DHCP and mDNS."""
