"""The record of one pass over the training data."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Epoch:
    number: int
    rate: float
    loss: float
    accuracy: float
    validation_loss: float
    validation_accuracy: float
    cpu_seconds: float | None = None
