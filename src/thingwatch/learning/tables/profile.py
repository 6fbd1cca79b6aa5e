"""One pass over labelled tables: their classes, and the columns that a model may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thingwatch.core.errors import InputError, UsageError
from thingwatch.core.names import (
    FILE,
    ColumnFinder,
    benign_among,
    column_key,
    label_key,
    listed,
)
from thingwatch.core.progress import Progress
from thingwatch.core.summary import Summary
from thingwatch.learning.tables.duplicates import Keys, row_keys
from thingwatch.learning.tables.labelled import (
    LABEL,
    NO_GROUP,
    UNREADABLE,
    ColumnSelection,
    LabelledRows,
    TableSet,
    default_groups,
    default_targets,
    group_in,
    target_in,
)
from thingwatch.learning.tables.leaks import GUESS, find_leaks
from thingwatch.learning.tables.rounding import Rounding, rounding_in
from thingwatch.learning.tables.sample import BalancedSample
from thingwatch.tables.reader.datasets import COLUMN_SETS, FLOWS, KnownDataset, dataset_of
from thingwatch.tables.reader.table import TableReader
from thingwatch.tables.transforms.columns import folded

CELLS_IN_MEMORY = 12_000_000
MOST_UNREADABLE = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class DataChoices:
    """What the user said about the data. Everything has a default."""

    target: str | None = None
    group: str | None = None
    keep: Sequence[str] = ()
    benign: Sequence[str] = ()
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    text_columns: Sequence[str] = ()
    max_rows: int | None = None
    seed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class DataProfile:
    tables: TableSet
    dataset: KnownDataset
    reading: ColumnSelection  # the features, and the groupings to try in order
    classes: list[str]
    benign: list[str]
    counts: NDArray[np.int64]
    rows: pl.DataFrame  # every row or, if not `whole`, a class-balanced sample
    whole: bool
    limit: int
    dropped: dict[str, str]
    put_back: dict[str, str]
    constants: dict[str, float]  # dropped measurements that never varied
    rounding: Rounding | None  # at which rows are compared
    summary: Summary
    warnings: list[str]
    ungrouped: Sequence[int] = ()  # classes whose rows belong to no group

    @property
    def features(self) -> list[str]:
        return [*self.reading.numbers, *self.reading.texts]

    def keys(self, rows: pl.DataFrame) -> Keys:
        """Equal for duplicates."""
        features = rows.select(self.features)
        if self.dataset is not FLOWS:  # in Zeek's history, case has meaning
            features = features.with_columns(folded(rows[name]) for name in self.reading.texts)
        return row_keys(self.rounding(features) if self.rounding else features)

    def again(self) -> LabelledRows:
        return LabelledRows(self.tables, self.reading, self.classes)


def profile_of(tables: TableSet, choices: DataChoices) -> DataProfile:
    with tables.openers[0](Summary()) as first:
        dataset = dataset_of(first)
        targets = [choices.target] if choices.target else default_targets(first)
        labels = {name: target_in(first, name).columns for name in targets}
        groups = _groups(first, dataset, choices.group)
        texts = {
            *_found(first, choices.text_columns, "text_columns"),
            *map(first.find, dataset.texts),
        }
        texts |= {name for name in first.columns if not first.looks_numeric(name)}
    keep = _found(first, choices.keep, "--keep")

    for target in targets:
        left_out = _left_out_by_name(first, dataset, choices, labels[target])
        if labels[target] == (target,) and target in keep:
            raise UsageError(f"{target} is the target; it cannot be kept as a feature")
        columns = [name for name in first.columns if name in keep or name not in left_out]
        numbers = [name for name in columns if name not in texts]
        reading = ColumnSelection(
            target, numbers, [name for name in columns if name in texts], groups
        )
        limit = choices.max_rows or CELLS_IN_MEMORY // max(len(columns), 8)
        reading, stream, sample, varied = _read(tables, reading, limit, choices.seed)
        if len(stream.classes) > 1:
            break
    classes = _checked_classes(stream, target)
    renumbered = {old: classes.index(name) for old, name in enumerate(stream.classes)}
    rows = sample.rows().with_columns(
        pl.col(LABEL).replace_strict(renumbered, return_dtype=pl.UInt8)
    )

    constant = {
        name: "it has the same value in every row" for name in columns if name not in varied
    }
    trusted = {column_key(name) for name in dataset.features}
    suspects = [name for name in columns if name in varied and column_key(name) not in trusted]
    leaks = find_leaks(rows.select(columns), rows[LABEL].to_numpy(), suspects)
    reasons = constant | leaks.reasons | left_out
    dropped = {
        name: reasons[name] for name in first.columns if name in reasons and name not in keep
    }
    put_back = {name: reasons[name] for name in keep if name in reasons}
    # In an unknown table, a constant other than zero may be a run's number or its date.
    constants = {
        name: value
        for name in reading.numbers
        if name in constant and name in dropped and (value := rows[name][0]) is not None
        if value == 0 or column_key(name) in trusted
    }
    doubts = []
    if guessed := [name for name, reason in dropped.items() if reason.startswith(GUESS)]:
        doubts.append(
            f"Left out on a guess: {listed(guessed)}. If one is a measurement, --keep it."
        )
    if leaks.group and not groups and choices.group is None:
        # Groups are read as text, which takes another pass.
        grouped = profile_of(
            tables, replace(choices, target=target, group=leaks.group, drop=[*dropped])
        )
        return replace(
            grouped,
            dropped={name: reasons.get(name, why) for name, why in grouped.dropped.items()},
            constants=constants,
            ungrouped=leaks.ungrouped,
            warnings=grouped.warnings + doubts,
        )
    reading = ColumnSelection(
        target,
        [name for name in reading.numbers if name not in dropped],
        [name for name in reading.texts if name not in dropped],
        groups,
    )
    if not reading.numbers and not reading.texts:
        causes = listed((f"{name} ({reason})" for name, reason in dropped.items()), 4)
        raise InputError(f"no column is left to learn from: {causes}; --keep puts one back")

    benign = _benign(classes, choices.benign)
    if rounding := rounding_in(rows.select(*reading.numbers, *reading.texts)):
        doubts.append(rounding.warning)
    return DataProfile(
        tables=tables,
        dataset=dataset,
        reading=reading,
        classes=classes,
        benign=benign,
        counts=sample.counts[[stream.classes.index(name) for name in classes]],
        rows=rows.drop(set(dropped) & set(columns)),
        whole=sample.whole,
        limit=limit,
        dropped={name: why for name, why in dropped.items() if name != target},
        put_back=put_back,
        constants=constants,
        rounding=rounding,
        summary=stream.summary,
        warnings=_warnings(stream, put_back, benign) + doubts,
    )


def _read(
    tables: TableSet, reading: ColumnSelection, limit: int, seed: int
) -> tuple[ColumnSelection, LabelledRows, BalancedSample, set[str]]:
    """Also the columns that vary anywhere, which a sample could miss."""
    stream, sample = LabelledRows(tables, reading), BalancedSample(limit, seed)
    steady = {*reading.numbers, *reading.texts}
    first_row = None
    with Progress("reading", None) as progress:
        for batch in stream:
            numbers = pl.col(pl.Float64)
            batch = batch.with_columns(pl.when(numbers.is_finite()).then(numbers).name.keep())
            sample.add(batch)
            first_row = first_row or batch.row(0, named=True)
            steady = {name for name in steady if batch[name].eq_missing(first_row[name]).all()}
            progress.update(stream.summary.read)
    # A column that is empty in a file's first rows can only be told from its later ones.
    if misjudged := [name for name in reading.numbers if stream.number_balance[name] < 0]:
        numbers_left = [name for name in reading.numbers if name not in misjudged]
        reading = replace(reading, numbers=numbers_left, texts=[*reading.texts, *misjudged])
        return _read(tables, reading, limit, seed)
    return reading, stream, sample, {*reading.numbers, *reading.texts} - steady


def _groups(table: TableReader, dataset: KnownDataset, asked: str | None) -> list[str]:
    if asked is None:
        return default_groups(table, dataset)
    if asked.lower() == NO_GROUP and asked not in table.columns:
        return []
    group_in(table, asked)
    return [asked]


def _left_out_by_name(
    table: TableReader, dataset: KnownDataset, choices: DataChoices, label_columns: Sequence[str]
) -> dict[str, str]:
    reasons = {}
    if dataset.other_columns:
        features = set(map(table.find, dataset.features))
        reasons = {name: dataset.other_columns for name in table.columns if name not in features}
    if choices.columns:
        named = [name for given in choices.columns for name in COLUMN_SETS.get(given, [given])]
        # A set names all that may be used; a copy of the data may lack some of them.
        present = [name for name in named if name in choices.columns or table.find.has(name)]
        if not present:
            raise UsageError(f"{table.name} has none of the columns of {listed(choices.columns)}")
        wanted = _found(table, present, "columns")
        reasons |= {
            name: "it is not among the chosen columns"
            for name in table.columns
            if name not in wanted
        }
    reasons |= dict.fromkeys(_found(table, choices.drop, "drop"), "it was dropped on request")
    if choices.group and (group := table.find(choices.group)):
        reasons[group] = "it groups the rows for the split"
    known = {column_key(name): reason for name, reason in dataset.leaks.items()}
    reasons |= {
        name: known[column_key(name)] for name in table.columns if column_key(name) in known
    }
    for name in label_columns:
        if name != FILE and (column := table.find(name)):
            reasons[column] = known.get(column_key(column), "it is the target")
    return reasons


def _found(table: TableReader, names: Sequence[str], option: str) -> list[str]:
    find = ColumnFinder(table.columns)
    if missing := [name for name in names if not find.has(name)]:
        raise UsageError(f"{option} names {listed(missing)}, which {table.name} does not have")
    return [column for name in names if (column := find(name))]


def _checked_classes(stream: LabelledRows, target: str) -> list[str]:
    """In order of name, so that the order of rows and files does not matter."""
    summary = stream.summary
    if summary.skipped[UNREADABLE] > max(MOST_UNREADABLE * summary.read, 2):
        raise InputError(
            f"{summary.skipped[UNREADABLE]:,} of {summary.read:,} rows cannot be read, first "
            f"{stream.first_problem}. If a column holds categories, say --set text_columns=NAME"
        )
    if not stream.classes:
        raise InputError(
            f"no row has a label for the target {target}"
            if summary.read
            else "the data has no rows"
        )
    if len(stream.classes) == 1:
        raise InputError(
            f"the target {target} has one class only, {stream.classes[0]}; training needs two"
        )
    return sorted(stream.classes, key=label_key)


def _benign(classes: list[str], asked: Sequence[str]) -> list[str]:
    keys = {label_key(name) for name in asked}
    if strangers := keys - set(map(label_key, classes)):
        raise UsageError(
            f"--benign names {listed(sorted(strangers))}; the classes are {listed(classes)}"
        )
    return [name for name in classes if label_key(name) in keys] or benign_among(classes)


def _warnings(stream: LabelledRows, put_back: dict[str, str], benign: list[str]) -> list[str]:
    warnings = [
        f"{name} was put back with --keep, though {reason}. These scores may come from that leak."
        for name, reason in put_back.items()
    ]
    if unreadable := stream.summary.skipped[UNREADABLE]:
        warnings.append(
            f"Unreadable rows left out: {unreadable:,}. The first is {stream.first_problem}."
        )
    if not benign:
        warnings.append(
            "No class is known to be benign, so a scan can clear no row and calls each one "
            "suspicious. If a class is harmless, name it with --benign."
        )
    return warnings + stream.summary.notes
