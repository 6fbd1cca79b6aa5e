"""Verdicts on held-out MalMem dumps, as they are and as a machine with six services fewer has them.

python -m benchmarks.tables.other_machine DATA_FOLDER
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

import thingwatch
from benchmarks.tables.runs import MALMEM

FEWER = {"nservices": 6, "kernel_drivers": 1, "process_services": 3, "shared_process_services": 2}
CLEAN_DUMPS = 10


def cell(rows: pl.DataFrame, model: Path) -> str:
    found = Counter(row.verdict.value for row in thingwatch.scan(rows, model=model))
    flagged = found["malicious"] + found["suspicious"]
    return f"{flagged / rows.height:.1%}, {found['unknown'] / rows.height:.1%}"


def main(data: Path, scratch: Path) -> None:
    thingwatch.audit(data / MALMEM, export=scratch / "folds.parquet")
    folds = pl.read_parquet(scratch / "folds.parquet")
    rows = pl.read_csv(data / MALMEM, infer_schema_length=None)[folds["source_row"] - 1]
    training, test = rows.filter(folds["fold"] > 0), rows.filter(folds["fold"] == 0)
    fewer = [pl.col(f"svcscan.{name}") - count for name, count in FEWER.items()]
    clean = training.filter(Class="Benign").sample(CLEAN_DUMPS, seed=0).with_columns(fewer)
    model, calibrated = scratch / "model", scratch / "calibrated"
    thingwatch.train(training, model, recipe="boosted-trees,trees=60", test=test)
    thingwatch.calibrate(model, clean, calibrated)
    print("| Machine | Benign: flagged, unknown | Malware: flagged, unknown |\n|---|---|---|")
    for machine, dumps, folder in (
        ("the training machine", test, model),
        ("six services fewer", test.with_columns(fewer), model),
        ("that one, calibrated", test.with_columns(fewer), calibrated),
    ):
        cells = (cell(dumps.filter(Class=name), folder) for name in ("Benign", "Malware"))
        print(f"| {machine} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().data, Path(scratch))
