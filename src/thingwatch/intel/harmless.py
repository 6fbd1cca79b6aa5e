"""Entries of a list that would blame harmless devices, and are left out."""

from bisect import bisect_right
from functools import cache

from publicsuffixlist import PublicSuffixList

from thingwatch.intel.indicator import Indicator, IndicatorType, indicator_of
from thingwatch.intel.resolvers import PUBLIC_RESOLVERS

LOCAL = "private, local or multicast"
SHARED = "shared by everybody"
_ADDRESS_BYTES = 16


def _ends(indicator: Indicator) -> tuple[bytes, bytes]:
    return indicator.key[:_ADDRESS_BYTES], indicator.key[-_ADDRESS_BYTES:]


def _ranges(cidrs: str) -> list[tuple[bytes, bytes]]:
    return sorted(_ends(found) for cidr in cidrs.split() if (found := indicator_of(cidr)))


# These mean other hosts on every network, so no list can know them.
_LOCAL = _ranges(
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 "
    "192.168.0.0/16 224.0.0.0/3 ::/127 fc00::/7 fe80::/9 ff00::/8"
)
_DOCUMENTATION = _ranges("192.0.2.0/24 198.51.100.0/24 203.0.113.0/24")
_UNROUTED = sorted(_DOCUMENTATION + _ranges("198.18.0.0/15 2001:db8::/32"))
_LOCAL_NAMES = (".local", ".localdomain", ".localhost", ".home.arpa")
_RESOLVERS = _ranges(PUBLIC_RESOLVERS)
# Where anybody can put a file. The public suffix list has those that give each user a name.
_SHARED_HOSTS = frozenset(
    """
    1drv.ms amazonaws.com api.github.com api.telegram.org archive.org bit.ly bitbucket.org
    cdn.discordapp.com cdn.jsdelivr.net cloudflare.com codeload.github.com discord.com
    discordapp.com dl.dropboxusercontent.com docs.google.com drive.google.com
    drive.usercontent.google.com dropbox.com dropboxusercontent.com firebasestorage.googleapis.com
    gist.github.com gist.githubusercontent.com github.com gitlab.com google.com
    googleusercontent.com mediafire.com mega.nz objects.githubusercontent.com onedrive.live.com
    pastebin.com raw.githubusercontent.com sites.google.com sourceforge.net steamcommunity.com
    storage.googleapis.com t.me telegram.org tinyurl.com windows.net
    """.split()  # noqa: SIM905
)


def why_harmless(indicator: Indicator) -> str | None:
    if indicator.type == IndicatorType.DOMAIN:
        name = indicator.text
        if name.endswith(_LOCAL_NAMES):
            return LOCAL
        if name.removeprefix("www.") in _SHARED_HOSTS or _is_public_suffix(name):
            return SHARED
    elif indicator.type in (IndicatorType.ADDRESS, IndicatorType.RANGE):
        if _overlaps(_LOCAL, indicator):
            return LOCAL
        is_resolver = indicator.type == IndicatorType.ADDRESS and _overlaps(_RESOLVERS, indicator)
        if is_resolver or _is_too_wide(indicator):
            return SHARED
    return None


def bogons_among(ranges: list[Indicator]) -> set[Indicator]:
    """A firewall's list names every unrouted range, though none is malicious.

    A list that names only some of them means them: it was written for a lab or an exercise.
    """
    unrouted = {each for each in ranges if _overlaps(_UNROUTED, each)}
    has_all = all(any(_overlaps([one], each) for each in unrouted) for one in _DOCUMENTATION)
    return unrouted if has_all else set()


def _is_too_wide(indicator: Indicator) -> bool:
    """More than any one network holds: over a /8 of IPv4, or a /16 of IPv6."""
    first, last = _ends(indicator)
    most = 1 << 112 if ":" in indicator.text else 1 << 24
    return int.from_bytes(last) - int.from_bytes(first) >= most


def _overlaps(ranges: list[tuple[bytes, bytes]], indicator: Indicator) -> bool:
    first, last = _ends(indicator)
    place = bisect_right(ranges, (last, b"\xff" * _ADDRESS_BYTES))
    return place > 0 and ranges[place - 1][1] >= first


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()  # its own copy of the list; it fetches nothing


def _is_public_suffix(name: str) -> bool:
    if not _suffixes().is_public(name):
        return False
    # A wildcard such as *.compute-1.amazonaws.com makes a suffix of each tenant's own name.
    parent = name.partition(".")[2]
    return name.count(".") < 3 or not _suffixes().is_public(f"any-tenant.{parent}")
