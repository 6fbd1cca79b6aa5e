"""The network records of ToN_IoT (Moustafa, 2021)."""

import polars as pl

from thingwatch.tables.reader.datasets.declaration import IS_LABEL, KnownDataset, two_classes, words
from thingwatch.tables.reader.table import DerivedColumn


def _binary(label: pl.Expr) -> pl.Expr:
    return two_classes(label, ("normal", "attack"))


TON_IOT = KnownDataset(
    name="ToN_IoT",
    marks=("conn_state", "src_ip_bytes", "dst_ip_bytes", "dns_qtype"),
    targets={
        "binary": (DerivedColumn(("label",), _binary), DerivedColumn(("type",), _binary)),
        "category": (DerivedColumn(("type",)),),
    },
    leaks={
        **dict.fromkeys(
            ("ts", "src_ip", "src_port", "dst_ip", "dst_port"),
            "the rows were labelled by the attackers' addresses and hours",
        ),
        **dict.fromkeys(
            ("dns_query", "ssl_subject", "ssl_issuer", "http_uri", "http_referrer"),
            "it names the test bed's hosts",
        ),
        "label": IS_LABEL,
        "type": IS_LABEL,
    },
    features=words("proto service duration conn_state missed_bytes"),
    feature_pattern="(src|dst)(ip)?(bytes|pkts)|dns|ssl|http|weird",
    texts=words(
        "proto service conn_state dns_AA dns_RD dns_RA dns_rejected ssl_version ssl_cipher "
        "ssl_resumed ssl_established http_method http_version http_user_agent "
        "http_orig_mime_types http_resp_mime_types weird_name weird_addl weird_notice"
    ),
    limits=("ToN_IoT comes from one test bed. Expect lower scores on any other network.",),
)
