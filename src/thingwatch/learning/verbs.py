"""`train`, `evaluate`, `compare`, `audit` and `explain`, each sent on by what it is given.

Nothing heavy is imported until a verb runs, and tables are evaluated, audited and explained in the
base install.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from thingwatch.core.atomic import PAGE, atomic_file, refuse_overwrite
from thingwatch.core.errors import InputError, UsageError
from thingwatch.core.extras import needs_extra
from thingwatch.core.file_types import FileType
from thingwatch.core.source import PathLike, Paths, open_source, walk
from thingwatch.core.verdict import Verdict
from thingwatch.files.corpus import forms_under, is_corpus
from thingwatch.files.routing import is_digest_list
from thingwatch.learning.recipes import Family, recipes_for
from thingwatch.learning.request import (
    DataOptions,
    TrainOptions,
    TrainRequest,
    data_paths,
    names_of,
)
from thingwatch.models.card import InputKind
from thingwatch.models.folder import METRICS, open_model

if TYPE_CHECKING:
    from thingwatch.learning.comparison import Comparison
    from thingwatch.learning.metrics import Scores
    from thingwatch.learning.tables.audit import Audit

MOST_FOLDS = 100


def train(
    data: Paths,
    output: PathLike,
    *,
    recipe: str = "auto",
    test: Paths = (),
    **options: Unpack[TrainOptions],
) -> dict[str, Any]:
    """Write a model folder at `output`, and return the content of its metrics.json."""
    tested_on = data_paths(test, required=False)
    request = TrainRequest.of(
        data, options, TrainOptions, output=Path(output), recipe=recipe, test=tested_on
    )
    if request.cluster and not request.settings.get("search"):
        raise UsageError("train spreads only a search over --cluster; add --set search=N")
    with needs_extra("train"):
        match "digests" if _lists_digests(request) else _family(request, [recipe]):
            case "tables":
                from thingwatch.learning.tables.train import train_table

                train_table(request)
            case "files":
                from thingwatch.learning.files.train import train_files

                train_files(request)
            case "digests":
                from thingwatch.learning.digests.train import train_digests

                train_digests(request)
            case "traffic":
                from thingwatch.learning.traffic.train import train_detector

                train_detector(request)
    return dict(json.loads(open_model(output).read(METRICS)))


def evaluate(
    model: PathLike,
    data: Paths,
    *,
    labels: PathLike | None = None,
    target: str | None = None,
    report: PathLike | None = None,
) -> "Scores":
    """Score a model on other labelled data. `.metrics()` of the result has every measure."""
    folder, paths, rules = open_model(model), data_paths(data), Path(labels) if labels else None
    with needs_extra("train"):
        if report:
            from thingwatch.learning.report import render, score_sections

            refuse_overwrite(Path(report), walk([*paths, model, *filter(None, [rules])]), PAGE)
        match folder.card.input_kind:
            case InputKind.FILE:
                from thingwatch.learning.files.evaluate import evaluate_files

                scores = evaluate_files(folder, paths)
            case InputKind.DIGEST:
                from thingwatch.learning.digests.train import evaluate_digests

                scores = evaluate_digests(folder, paths)
            case InputKind.TRAFFIC:
                from thingwatch.learning.traffic.evaluate import evaluate_detector

                scores = evaluate_detector(folder, paths, rules)
            case _:
                from thingwatch.learning.tables.scoring import evaluate_table

                scores = evaluate_table(folder, paths, rules, target)
    if report:
        title = f"{folder.card.recipe} on {', '.join(path.name for path in paths)}"
        with atomic_file(Path(report)) as draft:
            draft.write_text(render(title, score_sections(scores, "Scores"), scores.notes), "utf-8")
    return scores


def compare(
    data: Paths,
    recipes: Sequence[str],
    *,
    folds: int = 5,
    **options: Unpack[TrainOptions],
) -> "Comparison":
    """Cross-validate recipes on the same folds. Each is tested, in pairs, against the first."""
    names = list(dict.fromkeys(names_of(recipes)))
    if not names:
        raise UsageError("name at least one --recipe")
    if not 2 <= folds <= MOST_FOLDS:
        raise UsageError(f"--folds is {folds}; it must be from 2 to {MOST_FOLDS}")
    request = TrainRequest.of(data, options, TrainOptions, recipe=names[0])
    with needs_extra("train"):
        if _family(request, names) == "files":
            from thingwatch.learning.files.compare import compare_files

            return compare_files(request, names, folds)
        from thingwatch.learning.tables.compare import compare_tables

        return compare_tables(request, names, folds)


def audit(data: Paths, **options: Unpack[DataOptions]) -> "Audit":
    """The leaks, duplicates, constant columns and class balance that `train` would find."""
    from thingwatch.learning.tables.audit import audit_of
    from thingwatch.learning.tables.settings import DataSettings
    from thingwatch.learning.tables.setup import profile_for

    request = TrainRequest.of(data, options, DataOptions)
    return audit_of(profile_for(request, DataSettings().overridden(request.settings)))


def explain(
    path: PathLike,
    model: PathLike | None = None,
    *,
    row: str | int | None = None,
    output: PathLike | None = None,
) -> Verdict:
    """The verdict on one row or file, with the features or bytes behind it as its evidence.

    With no model, `path` is a program or an image, and the result also says what it is.
    """
    folder = open_model(model) if model else None
    if folder is None or folder.card.input_kind == InputKind.DIGEST:
        from thingwatch.scanning.files import DefaultFileJudge, FileOptions

        if row is not None or output:
            raise UsageError("--row needs a table model, and --output an image model")
        return DefaultFileJudge([folder] if folder else [], FileOptions()).explain(str(path))
    if folder.card.input_kind == InputKind.TRAFFIC:
        raise UsageError(f"{model} judges devices: scan prints the evidence for each of them")
    if folder.card.input_kind == InputKind.FILE:
        if row is not None:
            raise UsageError(f"{model} judges files, which have no --row")
        with needs_extra("train"):
            from thingwatch.learning.files.explain import explain_file

            return explain_file(folder, Path(path), Path(output) if output else None)
    if output:
        raise UsageError(f"{model} judges rows, for which there is no page to write")
    from thingwatch.learning.tables.explain import explain_row

    return explain_row(folder, path, None if row is None else str(row))


def _lists_digests(request: TrainRequest) -> bool:
    """Whether every file has a `tlsh` column, and no option asks for a table model."""

    def is_list(name: str) -> bool:
        with suppress(InputError, OSError), open_source(name) as source:
            return is_digest_list(source.head)
        return False

    is_plain = request.recipe == "auto" and not (request.target or request.keep)
    return is_plain and any(walk(request.data)) and all(map(is_list, walk(request.data)))


def _family(request: TrainRequest, names: Sequence[str]) -> Family:
    """The recipes say which kind of evidence is meant; where they do not, the data does."""
    file_types = forms_under(request.data)
    has_files = is_corpus(request.data, file_types)
    traffic = sum(count for file_type, count in file_types.items() if file_type.is_traffic)
    tables = file_types[FileType.TABLE] + file_types[FileType.WIDE_TEXT]
    if not request.labels:  # printed flows carry their labels in a column, as any table does
        printed = sum(count for file_type, count in file_types.items() if file_type.is_export)
        traffic, tables = traffic - printed, tables + printed
    programs = file_types[FileType.EXECUTABLE] + file_types[FileType.IMAGE]
    if not set(names) <= set(recipes_for("tables")):
        for_files = set(names) <= set(recipes_for("files")) and request.data[0].is_dir()
        return "files" if has_files or for_files or not (tables or traffic) else "tables"
    if traffic > max(programs, tables - 1, 0):
        by_device = set(names) <= {"auto", "boosted-trees"} and not (request.target or request.keep)
        return "traffic" if by_device else "tables"
    return "files" if has_files else "tables"
