"""Fits the heads, and sets their thresholds from a false-alarm budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import lightgbm
import numpy as np
from numpy.typing import NDArray

from thingwatch.learning.recipes.traffic import DetectorSettings
from thingwatch.learning.traffic.examples import Recording
from thingwatch.traffic.analyzers.windows.features import Mask, Values, WindowFeatures
from thingwatch.traffic.analyzers.windows.models import WINDOW_MODELS, TrafficModel, WindowModel

LOWEST_THRESHOLDS = {"suspicious": 0.5, "malicious": 0.9}
CALIBRATION_SHARE = 3  # one benign group in this many sets the thresholds

Synthetic = Mapping[str, tuple[WindowFeatures, Mask]]


@dataclass(frozen=True, slots=True)
class Fitted:
    boosters: dict[str, lightgbm.Booster]
    model: TrafficModel
    training: list[Recording]
    calibration: list[Recording]


def fit_detector(
    recordings: Sequence[Recording], synthetic: Synthetic, settings: DetectorSettings, seed: int
) -> Fitted:
    held = _calibration_groups(recordings, seed)
    training = [recording for recording in recordings if recording.group not in held]
    calibration = [recording for recording in recordings if recording.group in held]
    boosters = {
        head.name: _fit_head(head, training, synthetic, settings, seed) for head in WINDOW_MODELS
    }
    thresholds: dict[str, float] = {}
    model = TrafficModel(
        {name: partial(_predict, booster) for name, booster in boosters.items()},
        {head.name: list(head.features) for head in WINDOW_MODELS},
        thresholds,
    )
    for head in WINDOW_MODELS:
        thresholds |= _thresholds(
            head, model, calibration, settings.false_alarms_a_day / len(WINDOW_MODELS)
        )
    return Fitted(boosters, model, training, calibration)


def _calibration_groups(recordings: Sequence[Recording], seed: int) -> set[str]:
    attacked = {recording.group for recording in recordings if not recording.is_benign}
    benign = sorted({recording.group for recording in recordings} - attacked)
    count = -(-len(benign) // CALIBRATION_SHARE)
    return {benign[at] for at in np.random.default_rng(seed).permutation(len(benign))[:count]}


def _fit_head(
    head: WindowModel,
    training: Sequence[Recording],
    synthetic: Synthetic,
    settings: DetectorSettings,
    seed: int,
) -> lightgbm.Booster:
    parts = [synthetic[head.name], *(recording.examples(head) for recording in training)]
    names = list(head.features)
    examples = lightgbm.Dataset(
        np.concatenate([windows.matrix(names) for windows, _ in parts]),
        np.concatenate([is_attack for _, is_attack in parts]),
        feature_name=names,
    )
    parameters = {
        "objective": "binary",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": 10,
        "lambda_l2": 2.0,
        "feature_fraction": 0.8,
        "monotone_constraints": list(head.features.values()),
        "monotone_constraints_method": "intermediate",
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    return lightgbm.train(parameters, examples, settings.trees)


def _predict(booster: lightgbm.Booster, matrix: NDArray[np.float32]) -> Values:
    return np.asarray(booster.predict(matrix, num_threads=1))


def _thresholds(
    head: WindowModel, model: TrafficModel, calibration: Sequence[Recording], budget: float
) -> dict[str, float]:
    """`suspicious` may spend the budget, in alarms a device-day; `malicious` may raise none."""
    peaks = [0.0]
    for recording in calibration:
        windows, _ = recording.examples(head)
        if len(windows.framed):
            peaks.append(float(model.score(head, windows).max()))
    peaks.sort(reverse=True)
    allowed = int(budget * sum(recording.device_days for recording in calibration))
    passed = {"suspicious": peaks[min(allowed, len(peaks) - 1)], "malicious": peaks[0]}
    return {
        f"{head.name}.{level}": max(lowest, passed[level] + 1e-6)
        for level, lowest in LOWEST_THRESHOLDS.items()
    }
