"""Synthetic rows in the layout of CICIoT2023's 46-feature edition. They give no accuracy figure."""

import numpy as np
import polars as pl

_FLAGS = [f"{flag}_flag_number" for flag in ("fin", "syn", "rst", "psh", "ack", "ece", "cwr")]
_COUNTS = [f"{flag}_count" for flag in ("ack", "syn", "fin", "urg", "rst")]
_PROTOCOLS = "HTTP HTTPS DNS Telnet SMTP SSH IRC TCP UDP DHCP ARP ICMP IPv LLC"
COLUMNS = [
    *("flow_duration", "Header_Length", "Protocol Type", "Duration", "Rate", "Srate", "Drate"),
    *_FLAGS,
    *_COUNTS,
    *_PROTOCOLS.split(),
    *("Tot sum", "Min", "Max", "AVG", "Std", "Tot size", "IAT", "Number", "Magnitue", "Radius"),
    *("Covariance", "Variance", "Weight"),
]
_FAMILIES = {
    "DDoS-": "RSTFINFlood PSHACK_Flood SYN_Flood UDP_Flood TCP_Flood ICMP_Flood SynonymousIP_Flood "
    "ACK_Fragmentation UDP_Fragmentation ICMP_Fragmentation SlowLoris HTTP_Flood",
    "DoS-": "UDP_Flood SYN_Flood TCP_Flood HTTP_Flood",
    "Mirai-": "greeth_flood greip_flood udpplain",
    "Recon-": "PingSweep OSScan PortScan HostDiscovery",
    "": "VulnerabilityScan DNS_Spoofing MITM-ArpSpoofing BenignTraffic BrowserHijacking "
    "Backdoor_Malware XSS Uploading_Attack SqlInjection CommandInjection DictionaryBruteForce",
}
LABELS = [start + name for start, names in _FAMILIES.items() for name in names.split()]


def ciciot_rows(rows: int, seed: int) -> pl.DataFrame:
    """Each label has its own centre, the same for every seed. The classes overlap."""
    centres = np.random.default_rng(0).normal(0, 0.5, (len(LABELS), len(COLUMNS)))
    random = np.random.default_rng([1, seed])
    labels = random.integers(len(LABELS), size=rows)
    columns = {}
    for name, centre in zip(COLUMNS, centres.T, strict=True):
        level = centre[labels] + random.standard_normal(rows, np.float32)
        is_flag = name in _FLAGS or name in _PROTOCOLS.split()
        columns[name] = (level > 0).astype(float) if is_flag else (50 * np.exp(level / 2)).round(4)
    return pl.DataFrame(columns).with_columns(label=pl.Series(LABELS).gather(labels))
