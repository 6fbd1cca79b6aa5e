"""Judges an ELF file by its TLSH digest, with a small neural network that NumPy runs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from thingwatch.core.errors import ModelError
from thingwatch.core.verdict import Evidence, Status
from thingwatch.files.digests import BUCKETS, Digests
from thingwatch.models.folder import CARD, SHIPPED, ModelFolder

FEATURE_VERSION = 1
SHIPPED_ELF = SHIPPED.with_name("shipped_elf")
WEIGHTS = "network-0.safetensors"
RULE = "elf-detector"
BENIGN, UNNAMED = "benign", "malware"  # the first two classes; families follow
LIKELY_FAMILY = 0.6
LENGTH_STEPS = np.arange(14, 122, 2)  # as TLSH codes them: from 400 bytes to 40 MB
RATIO_VALUES = 16
FEATURES = BUCKETS + len(LENGTH_STEPS) + 2 * RATIO_VALUES

Floats = NDArray[np.float32]


def features_of(digests: Digests) -> Floats:
    """The buckets from -1 to 1, whether the file is past each size, and the two ratios."""
    ratios = digests.ratios[:, :, None] == np.arange(RATIO_VALUES)
    parts = (
        digests.quartiles / np.float32(1.5) - 1,
        digests.lengths[:, None] > LENGTH_STEPS,
        ratios.reshape(len(ratios), 2 * RATIO_VALUES),
    )
    return np.hstack(parts, dtype=np.float32)


def probabilities_of(weights: Mapping[str, Floats], features: Floats) -> Floats:
    """Each weight has one row for each member of the ensemble, whose logits are averaged."""
    values, layers = features[None], len(weights) // 2
    for layer in range(layers):
        values = values @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
        if layer < layers - 1:
            np.maximum(values, 0, out=values)
    logits = values.mean(0)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True), np.float32)


@dataclass(frozen=True, slots=True)
class DigestOpinion:
    """`score` runs from 0 to 1, for malware. `finding` is set where it is past the threshold."""

    score: float
    finding: Evidence | None


class DigestDetector:
    def __init__(self, model: ModelFolder) -> None:
        self.card = card = model.card
        if card.feature_version != FEATURE_VERSION:
            raise ModelError(f"{model.path} has other features than this release; train it again")
        try:
            stored = load(model.read(WEIGHTS))
            self._weights = {name: array.astype(np.float32) for name, array in stored.items()}
            self.threshold = card.thresholds["suspicious"]
            answer = probabilities_of(self._weights, np.ones((1, FEATURES), np.float32))
            fits = answer.shape == (1, len(card.classes)) and np.isfinite(answer).all()
        except (SafetensorError, KeyError, ValueError):
            fits = False
        if not fits or card.classes[:2] != [BENIGN, UNNAMED]:
            raise ModelError(f"{model.path} is damaged: its weights do not fit its {CARD}")

    def probabilities(self, digests: list[str]) -> Floats:
        return probabilities_of(self._weights, features_of(Digests.of(digests)))

    def opinions(self, digests: list[str]) -> list[DigestOpinion]:
        return [self._opinion(row) for row in self.probabilities(digests).tolist()]

    def _opinion(self, probabilities: list[float]) -> DigestOpinion:
        score = 1 - probabilities[0]
        if score < self.threshold:
            return DigestOpinion(round(score, 4), None)
        families = zip(probabilities[2:], self.card.classes[2:], strict=True)
        share, family = max(families, default=(0, UNNAMED))
        label = family if share >= LIKELY_FAMILY * score else UNNAMED
        summary = "its TLSH digest resembles those of malware"
        summary += f", most likely {label}" if label != UNNAMED else ", of no clear family"
        return DigestOpinion(
            round(score, 4), Evidence(summary, label, Status.SUSPICIOUS, rule=RULE)
        )
