"""A name that was seen for an address, as kernels see it."""

from thingwatch.core.jit import record

NAME_BYTES = 127  # longer names are left out
BY_DNS, BY_MDNS, BY_DHCP = range(3)
# By DHCP, `low` is a MAC address.
SIGHTING = record(high="i8", low="i8", kind="u1", length="u1", name=("u1", NAME_BYTES))
