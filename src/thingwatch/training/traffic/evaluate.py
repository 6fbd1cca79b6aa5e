"""Scores a device detector's heads on labelled windows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from thingwatch.core.errors import InputError
from thingwatch.detect.traffic.heads import HEADS, TrafficModel, is_shared, load_traffic_model
from thingwatch.detect.traffic.signals import Behaviour
from thingwatch.evaluation.metrics import Scores
from thingwatch.inputs.labels import BENIGN
from thingwatch.model.folder import ModelFolder
from thingwatch.training.traffic.examples import CLASSES, KNOWN, Recording, read_recordings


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
        for head in HEADS:
            label = head.behaviour.label
            counts = np.isin(recording.windows.view, head.views) & np.isin(
                recording.labels, (BENIGN, label)
            )
            is_scored = head.scores(recording.windows)
            # One host's flood also fills its victim's inbound windows, but is the pair head's job.
            if head.behaviour == Behaviour.CROWD_FLOOD:
                counts &= (recording.labels == BENIGN) | is_shared(recording.windows)
            if not counts.any():
                continue
            chances = np.zeros((len(counts), len(CLASSES)))
            column = CLASSES.index(label)
            if is_scored.any():
                chances[is_scored, column] = model.score(head, recording.windows.where(is_scored))
            chances[:, 0] = 1 - chances[:, column]
            raised = chances[:, column] >= model.thresholds[f"{head.name}.suspicious"]
            truth = (recording.labels != BENIGN) * column
            scores.add(truth[counts], chances[counts], (raised * column)[counts])
