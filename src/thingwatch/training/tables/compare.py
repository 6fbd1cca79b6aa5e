"""Recipes on the same folds of a table."""

from collections.abc import Sequence
from dataclasses import replace

from thingwatch.core.errors import UsageError
from thingwatch.core.progress import Progress
from thingwatch.evaluation.comparison import Comparison
from thingwatch.evaluation.metrics import Scores
from thingwatch.evaluation.tables.parts import Plan, parts_of
from thingwatch.evaluation.tables.scoring import scored
from thingwatch.evaluation.tables.survey import Survey, survey
from thingwatch.inputs.tables.labelled import Tables
from thingwatch.training.recipes import recipe_named
from thingwatch.training.recipes.tables import TableRecipe
from thingwatch.training.request import TrainRequest
from thingwatch.training.tables.fit import Trained, fit_model
from thingwatch.training.tables.setup import choices_for, recipe_for

MEASURES = ("accuracy", "macro_f1", "mcc")


def compare_tables(request: TrainRequest, names: Sequence[str], folds: int) -> Comparison:
    """Each setting goes to the recipes that have it."""
    known = {name: dict(recipe_named(name, "tables").settings) for name in names}
    if strangers := set(request.settings).difference(*known.values()):
        raise UsageError(f"none of these recipes has the setting {min(strangers)!r}")
    recipes = []
    for name in names:
        settings = {key: value for key, value in request.settings.items() if key in known[name]}
        recipes.append(recipe_for(replace(request, recipe=name, settings=settings)))
    found = survey(
        Tables.at(request.data, request.labels, request.target),
        choices_for(request, recipes[0].settings),
    )

    notes = [*found.warnings, *(f"left out {name}: {why}" for name, why in found.dropped.items())]
    scores: dict[str, dict[str, list[float]]] = {
        name: {key: [] for key in MEASURES} for name in names
    }
    runs = [(recipe, fold) for fold in range(folds) for recipe in recipes]
    with Progress("comparing", len(runs)) as progress:
        for done, (recipe, fold) in enumerate(runs, 1):
            _, tested = run_fold(recipe, found, folds, fold, request.seed)
            notes += tested.notes
            metrics = tested.metrics()
            for measure, values in scores[recipe.name].items():
                values.append(metrics[measure])
            progress.update(done)
    return Comparison(scores, list(dict.fromkeys(notes)))


def run_fold(
    recipe: TableRecipe, found: Survey, folds: int, fold: int, seed: int
) -> tuple[Trained, Scores]:
    """Train on the other folds, and score on this one."""
    share = recipe.settings.validation_share
    plan = Plan(test_share=0, validation_share=share, seed=seed, folds=folds, fold=fold)
    with parts_of(found, plan) as parts:
        trained = fit_model(recipe, found, parts, seed)
        scores = scored(trained.model, parts.test()).scores
        scores.notes += parts.warnings
    return trained, scores
