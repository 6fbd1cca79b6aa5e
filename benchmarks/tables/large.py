"""Whole processes on millions of generated rows, with time and peak memory.

    python -m benchmarks.tables.large SCRATCH_FOLDER [STEP...]

The rows are synthetic, in the layout of CICIoT2023; 20 M of them take 6 GB. Steps: prepare, trees,
network, audit, evaluate, train. Each keeps its figures in results/tables/large.json.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import timing

RESULT = Path(__file__).parents[1] / "results" / "tables" / "large.json"
SCANNED_FILES, TRAINED_FILES = 20, 80  # of 250,000 rows each
STEPS = ("prepare", "trees", "network", "audit", "evaluate", "train")


def timed(*arguments: object, reads: Sequence[Path] = ()) -> dict[str, float]:
    """This process imports nothing heavy, since a child's peak memory starts from its parent's."""
    before = sum(os.times()[2:4])
    run = timing.timed([sys.executable, "-m", *arguments], 1, reads, keep_output=False)
    return {
        "seconds": round(run.seconds, 1),
        "cpu_seconds": round(sum(os.times()[2:4]) - before, 1),
        "peak_mb": round(run.megabytes),
    }


def prepare(scratch: Path) -> None:
    """The rows, and one model of each kind in our form and in its peer's."""
    from unittest import mock

    from benchmarks.tables.generate import FILE_ROWS, ciciot_rows, write_parts
    from thingwatch.training.tables import learners
    from thingwatch.training.verbs import train

    write_parts(scratch / "rows", TRAINED_FILES * FILE_ROWS)
    ciciot_rows(20_000, seed=TRAINED_FILES).write_csv(small := scratch / "small.csv")
    train(small, scratch / "dnn", recipe="dnn", epochs=1)
    with mock.patch.object(learners, "forest_of", wraps=learners.forest_of) as converted:
        found = train(small, scratch / "trees", recipe="boosted-trees", target="binary")
    converted.call_args.args[0].save_model(scratch / "booster.txt")
    (scratch / "booster.json").write_text(json.dumps(list(found["importance"])))


def measure(step: str, scratch: Path) -> dict[str, dict[str, float]]:
    files = sorted((scratch / "rows").glob("*.csv"))
    many, tenth = files[:SCANNED_FILES], files[: SCANNED_FILES // 10]
    if step == "train":
        settings = ("--recipe", "dnn", "--epochs", 1, "--set", "batch_size=1024")
        return {"20 M": timed("thingwatch", "train", *files, *settings, "-o", scratch / "large")}
    if step in ("audit", "evaluate"):
        command = ("thingwatch", step, *[scratch / "trees"] * (step == "evaluate"))
        return {"0.5 M": timed(*command, *tenth), "5 M": timed(*command, *many)}
    ours, peer = ("trees", "booster.txt") if step == "trees" else ("dnn", "dnn")
    scan = ("thingwatch", "scan", "--model", scratch / ours, "--format", "csv")
    return {
        "0.5 M": timed(*scan, *tenth, reads=many),
        "5 M": timed(*scan, *many),
        "peer, 5 M": timed("benchmarks.tables.peer_scan", scratch / peer, *many),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("steps", nargs="*")
    given = parser.parse_args()
    if given.steps == ["prepare"]:
        return prepare(given.scratch)
    for step in given.steps or STEPS:
        if step == "prepare":
            timed("benchmarks.tables.large", given.scratch, step)
            continue
        figures = measure(step, given.scratch)
        kept = json.loads(RESULT.read_text()) if RESULT.exists() else {}
        RESULT.write_text(json.dumps(kept | {step: figures}, indent=1) + "\n")
        print(step, figures, flush=True)
    return None


if __name__ == "__main__":
    main()
