"""Scores a table model on labelled rows, a batch at a time."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thingwatch.core.ahead import ahead
from thingwatch.core.errors import InputError, UsageError
from thingwatch.core.progress import Progress
from thingwatch.core.text import counted
from thingwatch.evaluation.metrics import Scores
from thingwatch.evaluation.tables.one_column import OneColumnRule
from thingwatch.evaluation.tables.parts import Rows
from thingwatch.inputs.tables.datasets import GROUPINGS
from thingwatch.inputs.tables.labelled import LABEL, LabelledRows, Reading, Tables
from thingwatch.inputs.tables.names import benign_among, listed
from thingwatch.model.card import DataFile
from thingwatch.model.folder import ModelFolder
from thingwatch.model.tables.model import TableModel, load_table_model


@dataclass(slots=True)
class Tested:
    scores: Scores
    unknown: int = 0  # rows that a scan would call unknown; they are scored like the rest
    one_column_hits: int = 0
    cpu_seconds: float = 0.0

    def add(self, model: TableModel, rows: Rows, rule: OneColumnRule | None) -> None:
        started = time.process_time()
        chances = model.probabilities(rows.values)
        self.cpu_seconds += time.process_time() - started
        others = len(self.scores.classes) - len(model.classes)
        self.scores.add(
            rows.labels, np.pad(chances, ((0, 0), (0, others))), model.predicted(chances)
        )
        self.unknown += int(model.strange(rows.values)[0].sum())
        self.one_column_hits += rule.hits(rows.values, rows.labels) if rule else 0


def scored(model: TableModel, batches: Iterable[Rows], rule: OneColumnRule | None = None) -> Tested:
    tested = Tested(Scores(model.classes, model.benign))
    for rows in batches:
        tested.add(model, rows, rule)
    return tested


def scored_on(
    model: TableModel, tables: Tables, target: str | None = None, rule: OneColumnRule | None = None
) -> Tested:
    """Every row counts, repeats too. A row of a class that the model lacks counts as an error."""
    stream = _stream(model, tables, target)
    tested = Tested(Scores(model.classes, model.benign))
    with Progress("scoring", None) as progress:
        for rows in ahead(_encoded(model, stream), 1):
            for name in stream.classes[len(tested.scores.classes) :]:
                tested.scores.add_class(name, benign=bool(benign_among([name])))
            tested.add(model, rows, rule)
            progress.update(stream.summary.read)
    scores, known = tested.scores, len(model.classes)
    strangers = scores.classes[known:]
    if not scores.confusion.any():
        raise InputError(stream.first_problem or "the data has no labelled row")
    if not scores.confusion[:known].any():
        raise InputError(
            f"no label is one of the model's classes: the data has {listed(strangers)}; the "
            f"model has {listed(model.classes)}"
        )
    if strangers:
        scores.notes.append(
            f"The model lacks the classes {listed(strangers)}; their rows count as errors."
        )
    for reason, count in stream.summary.skipped.items():
        scores.notes.append(f"Left out {counted(count, 'row')}: {reason}.")
    if stream.first_problem:
        scores.notes.append(f"The first unreadable row is {stream.first_problem}.")
    if tested.unknown:
        scores.notes.append(
            f"A scan would call {counted(tested.unknown, 'row')} unknown, as far outside the "
            "training data. They are scored here like the rest."
        )
    scores.notes += stream.summary.notes
    return tested


def evaluate_table(
    folder: ModelFolder, data: Sequence[Path], labels: Path | None, target: str | None
) -> Scores:
    model = load_table_model(folder)
    tables = Tables.at(data, labels, target or model.spec.target)
    scores = scored_on(model, tables, target).scores
    regrouped = target and target.lower() in set(GROUPINGS) - {model.spec.target.lower()}
    if regrouped and len(scores.classes) > len(model.classes):
        raise UsageError(
            f"the model predicts {model.spec.target} ({listed(model.classes)}), not {target}; "
            f"leave out --target, or train a model with --target {target}"
        )
    seen = {file.sha256 for file in folder.card.data}
    if again := [file.name for file in data_files(tables) if file.sha256 in seen]:
        scores.notes.insert(
            0, f"The model was trained on {listed(again)}: these scores are too high."
        )
    else:
        scores.notes.append(
            "These rows were not compared with the training rows. If some are the same, the scores "
            "are too high; train --test leaves such rows out."
        )
    return scores


def data_files(tables: Tables) -> list[DataFile]:
    return [DataFile.of(path, path.name) for path in tables.files]


def _stream(model: TableModel, tables: Tables, target: str | None) -> LabelledRows:
    columns = model.spec.columns
    reading = Reading(target or model.spec.target, columns.numbers, list(columns.texts))
    return LabelledRows(tables, reading, model.classes)


def _encoded(model: TableModel, stream: LabelledRows) -> Iterator[Rows]:
    for batch in stream:
        yield Rows(model.spec.columns.encode(batch), batch[LABEL].to_numpy().astype(np.int64))
