"""CIC-MalMem-2022 (Carrier, Victor, Tekeoglu and Lashkari, 2022)."""

import polars as pl

from thingwatch.tables.reader import volmemlyzer
from thingwatch.tables.reader.datasets.declaration import IS_LABEL, KnownDataset, two_classes
from thingwatch.tables.reader.table import DerivedColumn


def _malmem_binary(label: pl.Expr) -> pl.Expr:
    return two_classes(label, ("Benign", "Malware"))


def _from_dump_name(pattern: str) -> tuple[DerivedColumn, ...]:
    """Dumps are named `Type-Family-hash-N.raw`, or `Benign`."""
    return (DerivedColumn(("Category",), lambda name: name.str.extract(pattern)),)


MALMEM = KnownDataset(
    name="CIC-MalMem-2022",
    marks=("pslist.nproc", "dlllist.ndlls", "ldrmodules.not_in_load"),
    targets={
        "category": (DerivedColumn(("type",)), *_from_dump_name(r"^([^-]+)")),
        "binary": (
            DerivedColumn(("Class",), _malmem_binary),
            DerivedColumn(("Category",), _malmem_binary),
        ),
        "family": (DerivedColumn(("family",)), *_from_dump_name(r"^(?:[^-]+-)?([^-]+)")),
    },
    groups={
        "malware sample": (
            DerivedColumn(("block",)),
            *_from_dump_name(r"^([^-]+-[^-]+-[^-]+)"),
            DerivedColumn(("Filename",), lambda name: name.str.extract(r"^([^-]+-[^-]+-[^-]+)")),
        )
    },
    leaks={
        "Category": "it names the dump, and with it the type and the family",
        "Filename": "it names the dump",
        "Class": IS_LABEL,
        "type": IS_LABEL,
        "family": IS_LABEL,
        "block": "it stands for the malware sample",
    },
    features=volmemlyzer.FEATURES,
    limits=(
        "CIC-MalMem-2022's dumps come from one Windows machine, whose number of services alone "
        "tells benign from malicious. Dumps of an unlike machine are answered unknown.",
        "Most benign rows of CIC-MalMem-2022 are interpolated from others, so some test rows "
        "lie between training rows.",
    ),
)
