"""Scores a device detector's heads on labelled windows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from thingwatch.core.errors import InputError
from thingwatch.learning.metrics import Scores
from thingwatch.learning.traffic.examples import CLASSES, KNOWN, Recording, read_recordings
from thingwatch.models.folder import ModelFolder
from thingwatch.traffic.analyzers.windows.models import (
    WINDOW_MODELS,
    TrafficModel,
    is_shared,
    load_traffic_model,
)
from thingwatch.traffic.analyzers.windows.signals import DDOS
from thingwatch.traffic.readers.labels import BENIGN


def evaluate_detector(model: ModelFolder, data: Sequence[Path], labels: Path | None) -> Scores:
    scores = Scores(CLASSES, [BENIGN])
    add_scores(scores, load_traffic_model(model), read_recordings(data, labels))
    require_windows(scores)
    return scores


def require_windows(scores: Scores) -> None:
    if not scores.confusion.any():
        raise InputError(
            f"no busy stretch of this traffic is labelled as one of {', '.join(KNOWN)}; "
            "name the folders so, or give --labels"
        )


def add_scores(scores: Scores, model: TrafficModel, recordings: Iterable[Recording]) -> None:
    """Each head's windows that are benign or its own behaviour; under its floor they score zero."""
    for recording in recordings:
        for head in WINDOW_MODELS:
            label = head.rule.label.name
            counts = np.isin(recording.windows.view, head.views) & np.isin(
                recording.labels, (BENIGN, label)
            )
            is_scored = head.scores(recording.windows)
            # One host's flood also fills its victim's inbound windows, but is the pair head's job.
            if head.rule is DDOS:
                counts &= (recording.labels == BENIGN) | is_shared(recording.windows)
            if not counts.any():
                continue
            probabilities = np.zeros((len(counts), len(CLASSES)))
            column = CLASSES.index(label)
            if is_scored.any():
                probabilities[is_scored, column] = model.score(
                    head, recording.windows.where(is_scored)
                )
            probabilities[:, 0] = 1 - probabilities[:, column]
            raised = probabilities[:, column] >= model.thresholds[f"{head.name}.suspicious"]
            truth = (recording.labels != BENIGN) * column
            scores.add(truth[counts], probabilities[counts], (raised * column)[counts])
