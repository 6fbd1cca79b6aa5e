"""A blocklist in the forms that firewalls load."""

from collections.abc import Sequence
from enum import StrEnum

TABLE = "inet thingwatch"
_SETS = (("blocked4", "ipv4_addr", "ip"), ("blocked6", "ipv6_addr", "ip6"))
_HOOKS = {"input": ("saddr",), "forward": ("saddr", "daddr"), "output": ("daddr",)}


class BlocklistFormat(StrEnum):
    PLAIN = "plain"
    NFTABLES = "nftables"


def blocklist_text(addresses: Sequence[str], form: BlocklistFormat) -> str:
    lines = addresses if form == BlocklistFormat.PLAIN else _nftables(addresses)
    return "".join(f"{line}\n" for line in lines)


def _nftables(addresses: Sequence[str]) -> list[str]:
    """A table of its own, which each load replaces at once."""
    lines = [
        "# Written by thingwatch. Load it with: nft -f FILE",
        f"# Undo it with: nft delete table {TABLE}",
        f"table {TABLE}",
        f"delete table {TABLE}",
        f"table {TABLE} {{",
    ]
    for name, kind, family in _SETS:
        members = ",\n\t\t\t".join(each for each in addresses if (":" in each) == (family == "ip6"))
        elements = [f"\t\telements = {{\n\t\t\t{members}\n\t\t}}"] if members else []
        lines += [f"\tset {name} {{", f"\t\ttype {kind}", *elements, "\t}"]
    for hook, ends in _HOOKS.items():
        lines += [
            f"\tchain {hook} {{",
            f"\t\ttype filter hook {hook} priority -10; policy accept;",
            *(f"\t\t{ip} {end} @{name} counter drop" for name, _, ip in _SETS for end in ends),
            "\t}",
        ]
    return [*lines, "}"]
