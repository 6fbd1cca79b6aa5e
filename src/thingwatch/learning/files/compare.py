"""`compare` for files: several recipes on the same folds."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from thingwatch.learning.comparison import Comparison
from thingwatch.learning.files.classifier import file_recipe
from thingwatch.learning.files.plan import Fold, ImageTrainingPlan
from thingwatch.learning.metrics import macro_f1
from thingwatch.learning.request import TrainRequest
from thingwatch.scanning.spread import spread


def compare_files(request: TrainRequest, recipes: Sequence[str], folds: int) -> Comparison:
    requests = request.for_each({name: file_recipe(name).settings for name in recipes})
    plans = list(map(ImageTrainingPlan, requests))
    scores = {}
    while plans:  # each lets go of its images before the next reads its own
        plan, jobs = plans.pop(0), [(number, folds) for number in range(folds)]
        accuracy, f1 = zip(
            *spread(partial(_scores, plan), jobs, request.cluster, True), strict=True
        )
        scores[plan.recipe.name] = {"accuracy": accuracy, "macro_f1": f1}
    return Comparison(scores, ["Duplicates stay in one fold; a given test part is in none."])


def _scores(plan: ImageTrainingPlan, fold: Fold) -> tuple[float, float]:
    classifier = plan.fit(fold)
    task = classifier.task
    truth, predicted = task.labels[task.test], classifier.answers(task.test)[:, :-1].argmax(1)
    return float(np.mean(predicted == truth)), macro_f1(truth, predicted)
