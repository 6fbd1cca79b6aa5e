"""`compare` for files: several recipes on the same folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thingwatch.core.errors import InputError, UsageError
from thingwatch.evaluation.comparison import Comparison
from thingwatch.evaluation.metrics import macro_f1
from thingwatch.training.files.classifier import file_recipe, fit_recipe
from thingwatch.training.files.task import Task, read_labelled
from thingwatch.training.files.train import settings_for
from thingwatch.training.request import TrainRequest

VALIDATION_SHARE = 0.15  # one for all, so that recipes learn from the same files


def compare_files(request: TrainRequest, recipes: Sequence[str], folds: int) -> Comparison:
    """A setting applies to the recipes that have it. A given test part stays out of the folds."""
    chosen = {name: file_recipe(name) for name in recipes}
    known = {name: type(recipe.settings).model_fields for name, recipe in chosen.items()}
    if strangers := set(request.settings).difference(*known.values()):
        raise UsageError(f"none of these recipes has the setting {min(strangers)!r}")
    own = {name: {k: v for k, v in request.settings.items() if k in known[name]} for name in chosen}
    settings = {n: settings_for(chosen[n], replace(request, settings=own[n])) for n in chosen}
    scores: dict[str, dict[str, list[float]]] = {}
    parts = None
    for name, recipe in chosen.items():
        labelled = read_labelled(request, recipe, settings[name])
        if parts is None:
            first, rows = labelled, labelled.rows_in("train")
            parts = []
            for test in labelled.divide(rows, [1] * folds, request.seed):
                shares = [1 - VALIDATION_SHARE, VALIDATION_SHARE]
                parts.append(
                    (*labelled.divide(np.setdiff1d(rows, test), shares, request.seed), test)
                )
        elif labelled.data.entries != first.data.entries:
            raise InputError("the files changed while the recipes were being compared")
        scores[name] = {"accuracy": [], "macro_f1": []}
        for training, validation, test in parts:
            task = Task(labelled, training, validation, test, request.seed)
            predicted = fit_recipe(recipe, settings[name], task).answers(test)[:, :-1].argmax(1)
            scores[name]["accuracy"].append(float(np.mean(predicted == task.labels[test])))
            scores[name]["macro_f1"].append(macro_f1(task.labels[test], predicted))
    notes = [f"{folds} folds of {len(rows):,} files; duplicates stay in one fold."]
    return Comparison(scores, notes)
