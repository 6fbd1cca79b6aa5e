"""CICIDS2017 (Sharafaldin, Lashkari and Ghorbani, 2018), with or without addresses."""

import polars as pl

from thingwatch.tables.reader.datasets.declaration import (
    IS_LABEL,
    KnownDataset,
    by_start,
    two_classes,
)
from thingwatch.tables.reader.table import DerivedColumn

_CATEGORIES = {
    "BENIGN": "benign",
    "DoS": "dos|heartbleed",
    "Brute Force": "(ftp|ssh).?patator",
    "Web Attack": "web.?attack",
}


def _family(label: pl.Expr) -> pl.Expr:
    """The dash of `Web Attack - XSS` is published as a byte that is not UTF-8."""
    return label.str.replace(r"\s*[^\x00-\x7f]+\s*", " - ")


CICIDS2017 = KnownDataset(
    name="CICIDS2017",
    marks=("Flow Duration", "Total Fwd Packets", "Flow IAT Mean", "Init_Win_bytes_forward"),
    targets={
        "family": (DerivedColumn(("Label",), _family),),
        "category": (DerivedColumn(("Label",), lambda label: by_start(label, _CATEGORIES)),),
        "binary": (DerivedColumn(("Label",), two_classes),),
    },
    leaks={
        **dict.fromkeys(
            ("Flow ID", "Source IP", "Source Port", "Destination IP", "Timestamp"),
            "it identifies the test bed's hosts, or the hour of an attack",
        ),
        "Destination Port": "each attack of the test bed went to its own port",
        "Label": IS_LABEL,
    },
    feature_pattern=(
        "protocol$|flow(duration|bytes|packets|iat)|(total|subflow|avg)?(lengthof)?(fwd|bwd|backward)"
        "|(min|max|average)?packet(length|size)|...flagcount|downupratio|initwin|actdata|minseg"
        "|(active|idle)(mean|std|max|min)"
    ),
    limits=(
        "CICIDS2017 ran each attack once, from few hosts, so its flows of one class are much "
        "alike. Expect lower scores on any other network.",
    ),
)
