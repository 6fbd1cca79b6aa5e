"""Networks that harmless software calls by address, and in which nobody else can rent a server."""

from thingwatch.core.addresses import networks

_RESOLVERS = """
    1.0.0.0/24 1.1.1.0/24 8.8.4.4/32 8.8.8.8/32 9.9.9.0/24 94.140.14.0/23 114.114.114.114/32
    119.29.29.29/32 149.112.112.0/24 208.67.220.0/24 208.67.222.0/24 223.5.5.5/32 223.6.6.6/32
    2001:4860:4860::/48 2606:4700:4700::/48 2620:fe::/48
"""
_TELEGRAM = "91.108.4.0/22 91.108.8.0/21 91.108.56.0/22 149.154.160.0/20 2001:67c:4e8::/48"
_WHATSAPP = "31.13.64.0/18 157.240.0.0/16"
_TEAMS = "52.112.0.0/14 52.122.0.0/15"
_APPLE = "17.0.0.0/8"
WELL_KNOWN = networks(" ".join((_RESOLVERS, _TELEGRAM, _WHATSAPP, _TEAMS, _APPLE)).split())
