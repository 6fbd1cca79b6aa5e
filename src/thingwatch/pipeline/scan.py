"""`scan`, for the command line, Python and HTTP alike."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from thingwatch.core.atomic import refuse_overwrite
from thingwatch.core.errors import UsageError
from thingwatch.core.progress import Progress
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import Result, RowVerdicts, Verdict, unreadable
from thingwatch.inputs.source import PathLike, walk
from thingwatch.model.card import InputKind
from thingwatch.pipeline.judges import Judges
from thingwatch.pipeline.spread import spread

Paths = PathLike | Iterable[PathLike]


class Scan:
    """An iterator of verdicts. `summary` is complete, and the report written, when they run out."""

    def __init__(self, paths: list[str], judges: Judges, merge: bool, report: Path | None) -> None:
        self.summary = Summary()
        self._paths = paths
        self._names = list(dict.fromkeys(walk(paths, stay_inside=True)))
        self._judges = judges
        self._merge = merge
        self._report = report
        self._verdicts = self._one_by_one()
        if report:
            refuse_overwrite(report, self._names)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Verdict:
        return next(self._verdicts)

    def results(self) -> Iterator[Result]:
        """In place of iterating: the same verdicts, but a table's come in batches."""
        page = None
        if self._report:
            from thingwatch.outputs.report import ReportWriter

            page = ReportWriter(self._report)
        for result in self._merged() if self._merge else self._separate():
            self.summary.count(result)
            if page:
                page.write(result)
            yield result
        if page:
            page.finish(self.summary)

    def _one_by_one(self) -> Iterator[Verdict]:
        for result in self.results():
            yield from result if isinstance(result, RowVerdicts) else (result,)

    def _separate(self) -> Iterator[Result]:
        yield from self._empty_folders()
        if self._judges.kinds & {InputKind.TABLE, InputKind.FLOW}:  # rows stream, on every core
            outcomes: Iterable[tuple[Iterable[Result], Summary]] = map(self._lazily, self._names)
        else:
            outcomes = spread(self._at_once, self._names)
        with Progress("scanning", len(self._names)) as progress:
            for done, (results, summary) in enumerate(outcomes, 1):
                yield from results
                self.summary.add(summary)
                if done < len(self._names):
                    progress.update(done)

    def _lazily(self, name: str) -> tuple[Iterable[Result], Summary]:
        summary = Summary()
        return self._judges.judge(name, summary), summary

    def _at_once(self, name: str) -> tuple[Iterable[Result], Summary]:
        results, summary = self._lazily(name)
        return list(results), summary

    def _merged(self) -> Iterator[Result]:
        from thingwatch.pipeline.merge import judge_merged

        yield from self._empty_folders()
        yield from judge_merged(self._judges.detectors()[0], self._names, self.summary)

    def _empty_folders(self) -> Iterator[Verdict]:
        for path in self._paths:
            if next(walk([path], stay_inside=True), None) is None:
                yield unreadable(path, "the folder has no files")


def scan(
    *paths: Paths,
    model: Paths | None = None,
    home_net: str | Iterable[str] = (),
    merge: bool = False,
    report: PathLike | None = None,
) -> Scan:
    """Judge captures, flow logs, tables and files. A path may be a folder, or `-` for stdin.

    An input that cannot be read gives an `error` verdict, and the scan goes on.
    """
    names, models = _listed(paths), _listed([model] if model else [])
    if not names:
        raise UsageError("name at least one file or folder to scan")
    judges = Judges(models, [home_net] if isinstance(home_net, str) else list(home_net))
    if merge and (len(models) > 1 or judges.kinds - {InputKind.TRAFFIC}):
        raise UsageError("--merge judges devices, so it takes one model at most: a device detector")
    return Scan(names, judges, merge, Path(report) if report else None)


def _listed(groups: Iterable[Paths]) -> list[str]:
    each = ([group] if isinstance(group, str | os.PathLike) else group for group in groups)
    return [os.fspath(path) for group in each for path in group]
