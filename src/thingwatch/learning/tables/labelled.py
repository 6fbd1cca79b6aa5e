"""Labelled rows from many files, as one stream of like batches."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

import polars as pl

from thingwatch.core.errors import InputError, UsageError, cause_of
from thingwatch.core.file_types import FileType
from thingwatch.core.names import PROBLEM, ROW, label_key, listed
from thingwatch.core.source import PathLike, open_source, walk
from thingwatch.core.summary import Summary
from thingwatch.tables.reader.datasets import FLOWS, GROUPINGS, KnownDataset, dataset_of
from thingwatch.tables.reader.table import (
    DerivedColumn,
    FrameTable,
    TableReader,
    is_plain_table,
    open_table,
)

LABEL = " label"
MAX_CLASSES = 256
NO_GROUP = "none"
UNREADABLE = "unreadable row"
UNLABELLED = "no label"
_USUAL_TARGETS = ("label", "class", "target")
_NOT_DATA = {".md", ".pdf", ".html", ".toml", ".json", ".py", ".ipynb"}

Opener = Callable[[Summary], AbstractContextManager[TableReader]]


@dataclass(frozen=True, slots=True)
class TableSet:
    """Tables that can be read again and again. `files` is empty for a frame in memory."""

    openers: tuple[Opener, ...]
    files: tuple[Path, ...] = ()

    @classmethod
    def at(
        cls, paths: Sequence[PathLike], labels: Path | None = None, target: str | None = None
    ) -> "TableSet":
        """Files, and the data under folders. Traffic is labelled by `labels` or its folder."""
        found: dict[Path, tuple[Path, Path]] = {}
        for root in map(Path, paths):
            for path in map(Path, walk([root])):
                if path == root or _may_be_data(path):
                    found.setdefault(path.resolve(), (path, root))
        if not found:
            raise InputError(f"no table or traffic was found in {listed(map(str, paths))}")
        openers = (partial(_opened, *place, labels, target) for place in found.values())
        return cls(tuple(openers), tuple(path for path, _ in found.values()))

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "TableSet":
        @contextmanager
        def opened(summary: Summary) -> Iterator[TableReader]:
            yield TableReader("the data", FrameTable(frame), summary)

        return cls((opened,))


@dataclass(frozen=True, slots=True)
class ColumnSelection:
    """What to take from each table. `groups` are read under their names with a space before."""

    target: str
    numbers: Sequence[str]
    texts: Sequence[str]
    groups: Sequence[str] = ()
    spare_numbers: Sequence[str] = ()  # read where a table has them


class LabelledRows:
    """One pass. LABEL holds each row's class as a number into `classes`, which grows as needed."""

    def __init__(
        self, tables: TableSet, reading: ColumnSelection, classes: Sequence[str] = ()
    ) -> None:
        self.summary = Summary()
        self.first_problem: str | None = None
        self.number_balance: Counter[str] = Counter()
        self._tables, self._reading = tables, reading
        self._given = list(classes)
        self._numbers = {label_key(name): number for number, name in enumerate(classes)}
        self._spellings = [Counter({name: 0}) for name in classes]

    @property
    def classes(self) -> list[str]:
        """Each class by its commonest spelling."""
        seen = [spellings.most_common(1)[0][0] for spellings in self._spellings]
        return self._given + seen[len(self._given) :]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        reading = self._reading
        for opener in self._tables.openers:
            with opener(self.summary) as table:
                derived = {LABEL: target_in(table, reading.target)}
                derived |= {group_column(name): group_in(table, name) for name in reading.groups}
                numbers = [*reading.numbers, *filter(table.find.has, reading.spare_numbers)]
                for batch in table.batches(numbers, reading.texts, derived):
                    usable = self._usable(batch, table.name)
                    if usable.height:
                        yield usable.with_columns(self._numbered(usable[LABEL]))
                self.number_balance.update(table.number_balance)

    def _usable(self, batch: pl.DataFrame, name: str) -> pl.DataFrame:
        if unreadable := batch[PROBLEM].count():
            row, problem = batch.select(ROW, PROBLEM).drop_nulls().row(0)
            self.first_problem = self.first_problem or f"{name}, row {row:,}: {problem}"
            self.summary.skip(UNREADABLE, unreadable)
            batch = batch.filter(pl.col(PROBLEM).is_null())
        self.summary.skip(UNLABELLED, batch[LABEL].null_count())
        return batch.drop(ROW, PROBLEM).drop_nulls(LABEL)

    def _numbered(self, labels: pl.Series) -> pl.Series:
        numbers = {}
        for label, count in zip(
            labels.unique(maintain_order=True), labels.unique_counts(), strict=True
        ):
            number = numbers[label] = self._numbers.setdefault(label_key(label), len(self._numbers))
            if number == MAX_CLASSES:
                raise UsageError(
                    f"the target {self._reading.target} has over {MAX_CLASSES} different values, "
                    f"such as {label[:60]!r}, so it is not a class; choose another --target"
                )
            if number == len(self._spellings):
                self._spellings.append(Counter())
            self._spellings[number][label] += count
        return labels.replace_strict(numbers, return_dtype=pl.UInt8)


def group_column(name: str) -> str:
    return f" group {name}"


def default_targets(table: TableReader) -> list[str]:
    """The targets to try when none is named, in order."""
    targets = dataset_of(table).targets
    if known := [name for name, ways in targets.items() if table.first_available(ways)]:
        return known
    usual = [name for name in table.columns if name.casefold() in _USUAL_TARGETS]
    if len(usual) != 1:
        raise InputError(
            f"name the column to predict with --target; its columns are {_ends(table.columns)}"
        )
    return usual


def target_in(table: TableReader, target: str) -> DerivedColumn:
    """A column of exactly that name wins, then a grouping of the labels, then a like name."""
    dataset = dataset_of(table)
    way = _way_to(table, target, dataset.targets)
    if way is None:
        offered = [
            name for name in GROUPINGS if table.first_available(dataset.targets.get(name, ()))
        ]
        also = f"; as {dataset.name} it offers --target {', '.join(offered)}" if offered else ""
        raise InputError(f"it has no column {target!r}; it has {_ends(table.columns)}{also}")
    return way


def group_in(table: TableReader, group: str) -> DerivedColumn:
    """In a column that the user names, `Cam7` and `cam7` are one group."""
    known = dataset_of(table).groups
    way = _way_to(table, group, known)
    if way is None:
        raise InputError(f"it has no column {group!r} to group by; it has {_ends(table.columns)}")
    if way in known.get(group.lower(), ()):
        return way
    return DerivedColumn(way.columns, lambda name: name.str.to_lowercase())


def has_group(table: TableReader, group: str) -> bool:
    return _way_to(table, group, dataset_of(table).groups) is not None


def default_groups(table: TableReader, dataset: KnownDataset) -> list[str]:
    return [name for name in dataset.groups if has_group(table, name)]


def _way_to(
    table: TableReader, name: str, known: Mapping[str, Sequence[DerivedColumn]]
) -> DerivedColumn | None:
    if name not in table.columns and (way := table.first_available(known.get(name.lower(), ()))):
        return way
    column = table.find(name)
    return DerivedColumn((column,)) if column else None


def _ends(columns: Sequence[str]) -> str:
    """Labels usually stand first or last."""
    return ", ".join(columns if len(columns) <= 16 else [*columns[:6], "...", *columns[-8:]])


def _may_be_data(path: Path) -> bool:
    if path.name.startswith((".", "~$")) or path.stem.lower() in ("readme", "license"):
        return False
    with _naming(path), open_source(path) as source:
        is_table = source.file_type in (FileType.TABLE, FileType.WIDE_TEXT)
        return source.file_type.is_traffic or (is_table and path.suffix.lower() not in _NOT_DATA)


@contextmanager
def _opened(
    path: Path, root: Path, labels: Path | None, target: str | None, summary: Summary
) -> Iterator[TableReader]:
    with _naming(path), open_source(path) as source:
        if source.path is None:
            raise InputError("labelled data is read more than once: name a file, not a pipe")
        # The reader of logs knows IoT-23's label columns only; any other makes it a table.
        own_label = target and target.lower() not in ("label", *FLOWS.targets)
        is_table = not labels if source.file_type.is_export else own_label
        if source.file_type.is_traffic and not (is_table and is_plain_table(source)):
            from thingwatch.scanning.flow_tables import labelled_flow_table

            yield labelled_flow_table(path, root, labels, summary)
        elif labels:
            raise UsageError(f"--labels is for traffic; {path} is a table, so use --target")
        else:
            with open_table(source, summary) as table:
                yield table


@contextmanager
def _naming(path: PurePath) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        cause = cause_of(error).removeprefix(f"{path}: ")
        raise InputError(f"{path}: {cause}") from error
