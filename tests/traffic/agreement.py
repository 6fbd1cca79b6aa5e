"""Our flows against Zeek's own logs, and our totals against tshark's."""

import subprocess
from collections import Counter

import polars as pl

import thingwatch

REQUIRED = (
    "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "conn_state", "orig_pkts",
    "resp_pkts", "orig_ip_bytes", "resp_ip_bytes",
)  # fmt: skip
FURTHER = ("duration", "orig_bytes", "resp_bytes", "history", "missed_bytes")
# Zeek also logs a tunnel's outer flows, which we leave out on purpose.
LEFT_OUT = ("tunnels_gtp", "tunnels_vxlan", "radiotap")


def zeek_rows(log):
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    rows = [cells for cells in lines if not cells[0].startswith("#")]
    names = next((cells[1:] for cells in lines if cells[0] == "#fields"), None) or rows.pop(0)
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def as_zeek_writes(value):
    return "-" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def against_zeek(data, columns):
    """The number of Zeek's rows, and those that we do not give, in the columns that a log has."""
    total, missed = 0, []
    for log in sorted((data / "capture-formats" / "with-zeek-log").glob("*.conn.log")):
        if not log.name.startswith(LEFT_OUT):
            rows = zeek_rows(log)
            shared = [name for name in columns if name in rows[0]]
            if not shared:
                continue
            (capture,) = log.parent.glob(log.name.replace(".conn.log", ".pcap*"))
            flows = pl.concat(thingwatch.flows(capture)).select(shared)
            ours = Counter(tuple(map(as_zeek_writes, row)) for row in flows.iter_rows())
            theirs = Counter(tuple(row[name] for name in shared) for row in rows)
            total += len(rows)
            missed += [(capture.name, row) for row in (theirs - ours).elements()]
    return total, missed


def our_totals(capture):
    flows = pl.concat(thingwatch.flows(capture))
    sums = (pl.sum_horizontal(f"^.*_{what}$").sum().alias(what) for what in ("pkts", "ip_bytes"))
    return flows.select(sums).row(0)


def tshark_totals(capture):
    """Packets and IP bytes of the outer headers. A datagram's fragments count as one packet."""
    fields = (
        "ip.len",
        "ip.hdr_len",
        "ip.flags.mf",
        "ip.frag_offset",
        "ip.src",
        "ip.id",
        "ipv6.plen",
    )
    command = [
        "tshark",
        "-n",
        "-r",
        capture,
        "-o",
        "ip.defragment:false",
        "-T",
        "fields",
        "-E",
        "occurrence=f",
    ]
    command += [word for field in fields for word in ("-e", field)]
    packets, size, datagrams = 0, 0, set()
    for line in subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines():
        length, header, more, offset, source, identity, payload = line.split("\t")
        if length:
            is_fragment = more in ("1", "True") or offset != "0"
            is_further = is_fragment and (source, identity) in datagrams
            datagrams |= {(source, identity)} if is_fragment else set()
            packets, size = (
                packets + (not is_further),
                size + int(length) - is_further * int(header),
            )
        elif payload:
            packets, size = packets + 1, size + int(payload) + 40
    return packets, size
