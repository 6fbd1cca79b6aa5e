"""Recipes on the same folds of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from thingwatch.core.progress import Progress
from thingwatch.learning.comparison import Comparison
from thingwatch.learning.recipes import recipe_named
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.tables.fit import fit_model
from thingwatch.learning.tables.parts import split_of
from thingwatch.learning.tables.scoring import scored
from thingwatch.learning.tables.setup import plan_for, profile_for, recipe_for
from thingwatch.scanning.spread import spread

MEASURES = ("accuracy", "macro_f1", "mcc")


@dataclass(frozen=True, slots=True)
class Fold:
    """One recipe on one fold. It names its data, so another process can run it."""

    request: TrainRequest
    folds: int
    number: int


def compare_tables(request: TrainRequest, names: Sequence[str], folds: int) -> Comparison:
    data, labels = tuple(map(Path.absolute, request.data)), request.labels
    located = replace(request, data=data, labels=labels and labels.absolute())
    requests = located.for_each({name: recipe_named(name, "tables").settings for name in names})
    for asked in requests:
        recipe_for(asked)  # a bad setting is refused before any training
    jobs = [Fold(asked, folds, number) for number in range(folds) for asked in requests]

    scores: dict[str, dict[str, list[float]]] = {
        name: {key: [] for key in MEASURES} for name in names
    }
    notes: list[str] = []
    outcomes = spread(score_fold, jobs, request.cluster, exclusive=True)
    with Progress("comparing", len(jobs)) as progress:
        for done, (job, (measured, noted)) in enumerate(zip(jobs, outcomes, strict=True), 1):
            for measure, value in measured.items():
                scores[job.request.recipe][measure].append(value)
            notes += noted
            progress.update(done)
    return Comparison(scores, list(dict.fromkeys(notes)))


def score_fold(fold: Fold) -> tuple[dict[str, float], list[str]]:
    """Train on the other folds, and give the scores on this one with notes for their reader."""
    request = fold.request
    recipe = recipe_for(request)
    found = profile_for(request, recipe.settings)
    plan = replace(plan_for(request, recipe.settings), folds=fold.folds, fold=fold.number)
    with split_of(found, plan) as parts:
        model = fit_model(recipe, found, parts, request.seed).model
        metrics = scored(model, parts.test()).scores.metrics()
    dropped = (f"left out {name}: {reason}" for name, reason in found.dropped.items())
    return {key: metrics[key] for key in MEASURES}, [*found.warnings, *parts.warnings, *dropped]
