"""Scores without the examples that the model was trained on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from thingwatch.learning.metrics import Scores, macro_f1_of


class Overlap:
    def __init__(self, classes: int) -> None:
        self._new = np.zeros((classes, classes), np.int64)
        self._seen = 0

    def add(self, truth: NDArray[Any], predicted: NDArray[Any], seen: NDArray[np.bool_]) -> None:
        np.add.at(self._new, (truth[~seen], predicted[~seen]), 1)
        self._seen += int(seen.sum())

    def tell(self, scores: Scores, examples: str) -> None:
        """Put the finding first among the notes of `scores`, and into its metrics."""
        new, checked = int(self._new.sum()), int(self._new.sum()) + self._seen
        scores.overlap = {"checked": checked, "seen": self._seen}
        if not self._seen:
            return
        sample = "" if checked == scores.confusion.sum() else "a random sample of "
        note = (
            f"The model was trained on {self._seen:,} of {sample}{checked:,} {examples}, so the "
            "scores are too high."
        )
        if new:
            accuracy, f1 = float(self._new.trace() / new), macro_f1_of(self._new)
            scores.overlap |= {"accuracy_without": accuracy, "macro_f1_without": f1}
            note += f" Without those, accuracy is {accuracy:.2%} and macro-F1 {f1:.4f}."
        scores.notes.insert(0, note)
