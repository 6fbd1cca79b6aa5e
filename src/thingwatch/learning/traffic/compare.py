"""`compare` for the device detector: its settings, on the same folds of whole recordings."""

import time
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from thingwatch.core.errors import UsageError
from thingwatch.core.text import counted
from thingwatch.learning.comparison import Comparison
from thingwatch.learning.fold_files import fold_columns, write_folds
from thingwatch.learning.metrics import Scores
from thingwatch.learning.recipes import recipe_named
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.traffic.evaluate import add_scores
from thingwatch.learning.traffic.examples import (
    CLASSES,
    Recording,
    read_recordings,
    synthetic_examples,
)
from thingwatch.learning.traffic.fit import fit_detector
from thingwatch.learning.traffic.train import detector_settings, refuse_shared
from thingwatch.learning.trees import forest_of, forest_to_onnx
from thingwatch.learning.trials import ComparisonTrial, Experiment, TrialResult, run_trials
from thingwatch.traffic.readers.labels import BENIGN

_NOTE = "These are the device detector's scores on real windows; --level flow judges single flows."


def compare_detectors(experiment: Experiment) -> Comparison:
    if experiment.customary:
        raise UsageError("papers judge single flows: --customary needs --level flow")
    requests = experiment.requests(lambda each: dict(recipe_named(each.name, "traffic").settings))
    for request in requests.values():
        detector_settings(request)  # a bad setting is refused before any training
    runner = _DetectorTrials(experiment.request.located())
    if experiment.export:
        recordings, seeds = runner.recordings, experiment.seed_numbers
        columns = {
            "source_file": [str(recording.path) for recording in recordings],
            "source_group": [recording.group for recording in recordings],
        }
        folds = (_folds(recordings, experiment.folds, seed) for seed in seeds)
        table = pl.DataFrame({**columns, **dict(zip(fold_columns(seeds), folds, strict=True))})
        write_folds(experiment.export, [table])
    return run_trials(experiment, requests, runner)


def _folds(recordings: Sequence[Recording], folds: int, seed: int) -> list[int]:
    """Each recording's fold. Groups stay whole, and those with attacks are dealt first."""
    groups = sorted({recording.group for recording in recordings})
    if len(groups) < folds:
        raise UsageError(
            f"{folds} folds each need a group of recordings, and the data has "
            f"{counted(len(groups), 'group')}; lower --folds, or say --level flow"
        )
    attacked = {recording.group for recording in recordings if not recording.is_benign}
    shuffled = [groups[at] for at in np.random.default_rng(seed).permutation(len(groups))]
    dealt = sorted(shuffled, key=lambda group: group not in attacked)
    return [dealt.index(recording.group) % folds for recording in recordings]


class _DetectorTrials:
    def __init__(self, request: TrainRequest) -> None:
        self._request = request
        self._synthetic = lru_cache(1)(synthetic_examples)

    def __reduce__(self) -> tuple[type["_DetectorTrials"], tuple[TrainRequest]]:
        return _DetectorTrials, (self._request,)

    @cached_property
    def recordings(self) -> list[Recording]:
        return read_recordings(self._request.data, self._request.labels)

    @cached_property
    def _tests(self) -> list[Recording]:
        tests = read_recordings(self._request.test, self._request.labels)
        refuse_shared(self.recordings, tests)
        return tests

    def __call__(self, trial: ComparisonTrial) -> TrialResult:
        settings, seed = detector_settings(trial.request), trial.request.seed
        training, test = self.recordings, self._tests
        if trial.folds:
            folds = list(zip(training, _folds(training, trial.folds, seed), strict=True))
            training = [recording for recording, fold in folds if fold != trial.fold]
            test = [recording for recording, fold in folds if fold == trial.fold]
        synthetic, started = self._synthetic(settings.synthetic_draws, seed), time.process_time()
        fitted = fit_detector(training, synthetic, settings, seed)
        scores, trained = Scores(CLASSES, [BENIGN]), time.process_time()
        add_scores(scores, fitted.model, test)
        seconds = time.process_time() - trained
        forests = list(map(forest_of, fitted.boosters.values()))
        return TrialResult(
            scores=scores,
            parameters=sum(int(2 * each.sizes.sum()) + len(each.sizes) for each in forests),
            model_bytes=sum(len(forest_to_onnx(each)) for each in forests),
            training_cpu_seconds=trained - started,
            scoring_cpu_seconds_per_example=seconds / max(int(scores.confusion.sum()), 1),
            notes=[_NOTE],
        )
