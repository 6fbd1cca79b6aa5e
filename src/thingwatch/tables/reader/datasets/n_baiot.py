"""N-BaIoT (Meidan et al., 2018), whose labels and devices stand only in its paths.

The authors' layout is `Device/mirai_attacks/ack.csv` beside `Device/benign_traffic.csv`. A common
copy names the same files `1.mirai.ack.csv` and `1.benign.csv`.
"""

import polars as pl

from thingwatch.core.names import FILE
from thingwatch.tables.reader.datasets.declaration import (
    IS_LABEL,
    KnownDataset,
    by_start,
    two_classes,
)
from thingwatch.tables.reader.table import DerivedColumn

_PATH = (
    r"(?i)([^/\\]+)[/\\.](benign|(?:gafgyt|bashlite|mirai)(?:_attacks)?[/\\._-][a-z]+)"
    r"(?:_traffic)?(?:\.\w+)*$"
)
_CATEGORIES = {"benign": "benign", "gafgyt": "gafgyt|bashlite", "mirai": "mirai"}


def _path_label(path: pl.Expr) -> pl.Expr:
    label = path.str.extract(_PATH, 2).str.to_lowercase()
    return label.str.replace(r"(_attacks)?[/\\._-]", ".")


_FOLDS = {
    "category": lambda label: by_start(label, _CATEGORIES),
    "family": lambda label: label,
    "binary": lambda label: two_classes(label, ("benign", "attack")),
}

N_BAIOT = KnownDataset(
    name="N-BaIoT",
    marks=("MI_dir_L5_weight", "HH_jit_L5_mean", "HpHp_L0.01_pcc"),
    targets={
        grouping: (
            DerivedColumn(("label",), fold),
            DerivedColumn((FILE,), lambda path, fold=fold: fold(_path_label(path)), _PATH),
        )
        for grouping, fold in _FOLDS.items()
    },
    groups={
        "device": (
            DerivedColumn(("device",)),
            DerivedColumn((FILE,), lambda path: path.str.extract(_PATH, 1), _PATH),
        ),
        "row": (DerivedColumn((), lambda: pl.lit(None, pl.String)),),
    },
    leaks={"label": IS_LABEL, "device": "it names the device"},
    feature_pattern=r"(midir|h|hh|hhjit|hphp)l\d",
    limits=(
        "N-BaIoT's rows are running statistics, updated with each packet, so neighbouring rows "
        "are nearly equal: only a split by device tests on new data.",
    ),
)
