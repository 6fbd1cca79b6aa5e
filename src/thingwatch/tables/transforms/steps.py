"""Fitted preprocessing steps. Each maps a matrix of rows to another, and leaves its input alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from thingwatch.tables.transforms.columns import FittedState, Matrix

# Scaled values stop here, so that a wild row cannot overflow inside a network.
SCALED_LIMIT = 1e4


def signed_log(values: Matrix) -> Matrix:
    logged: Matrix = np.copysign(np.log1p(np.abs(values)), values)
    return logged


class _Step(FittedState):
    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {name: np.asarray(getattr(self, name)) for name in type(self).model_fields}
        return {
            name: array.astype(np.float32) if array.dtype.kind == "f" else array
            for name, array in arrays.items()
        }


class Fill(_Step):
    """A value for each column's missing cells."""

    kind: Literal["fill"] = "fill"
    values: list[float]

    def __call__(self, rows: Matrix) -> Matrix:
        missing = np.isnan(rows)
        return np.where(missing, self._arrays["values"], rows) if missing.any() else rows


class Take(_Step):
    kind: Literal["take"] = "take"
    columns: list[int]

    def __call__(self, rows: Matrix) -> Matrix:
        return rows.take(self._arrays["columns"], axis=1)


class Rescale(_Step):
    kind: Literal["rescale"] = "rescale"
    shift: list[float]
    scale: list[float]

    def __call__(self, rows: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            scaled: Matrix = rows - self._arrays["shift"]
            scaled *= self._arrays["scale"]
        return scaled.clip(-SCALED_LIMIT, SCALED_LIMIT, out=scaled)


class Words(_Step):
    """Replaces the last columns, which hold categories, by features of the row as a document.

    Each category of each column is one word. A word not seen in training counts for nothing.
    """

    kind: Literal["words"] = "words"
    sizes: list[int]  # categories in each text column
    counts: bool  # whether the bag of words goes before TF-IDF and Word2Vec
    idf: list[float]
    vectors: list[list[float]]

    def __call__(self, rows: Matrix) -> Matrix:
        idf, vectors = self._arrays["idf"], self._arrays["vectors"]
        numbers, words = rows.shape[1] - len(self.sizes), len(idf)
        tf_idf_at = numbers + words * self.counts
        made = np.zeros((len(rows), tf_idf_at + words + vectors.shape[1]), np.float32)
        made[:, :numbers] = rows[:, :numbers]
        seen = rows[:, numbers:] >= 0
        word = np.where(seen, rows[:, numbers:], 0).astype(np.int64) + np.cumsum(
            [0, *self.sizes[:-1]]
        )
        line = np.arange(len(rows))[:, None]
        if self.counts:
            made[line, numbers + word] = seen
        weights = idf[word] * seen
        lengths = np.sqrt((weights**2).sum(1, keepdims=True))
        made[line, tf_idf_at + word] = weights / np.maximum(lengths, 1)  # an idf is at least 1
        shares = seen.astype(np.float32)[:, None] / len(self.sizes)
        made[:, tf_idf_at + words :] = (shares @ vectors[word])[:, 0]
        return made


class OneHot(_Step):
    """Replaces the last columns, which hold categories, by a column for each category."""

    kind: Literal["one_hot"] = "one_hot"
    sizes: list[int]  # categories in each text column

    def __call__(self, rows: Matrix) -> Matrix:
        numbers = rows.shape[1] - len(self.sizes)
        codes = zip(rows[:, numbers:].T, self.sizes, strict=True)
        marks = (column[:, None] == np.arange(size) for column, size in codes)
        return np.hstack([rows[:, :numbers], *marks], dtype=np.float32)


class Project(_Step):
    """Principal components."""

    kind: Literal["project"] = "project"
    mean: list[float]
    components: list[list[float]]

    def __call__(self, rows: Matrix) -> Matrix:
        projected: Matrix = (rows - self._arrays["mean"]) @ self._arrays["components"].T
        return projected


class Ranks(_Step):
    """Each value as its place, from -2 to 2, among its column's quantiles. Missing is -3."""

    kind: Literal["ranks"] = "ranks"
    quantiles: list[list[float]]

    @cached_property
    def _knots(self) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        knots = []
        for quantiles in self._arrays["quantiles"]:
            values, first, ties = np.unique(quantiles, return_index=True, return_counts=True)
            knots.append((values.astype(float), (first + ties / 2) / len(quantiles) * 4 - 2))
        return knots

    def __call__(self, rows: Matrix) -> Matrix:
        ranks = np.empty(rows.shape[::-1], np.float32)
        for ranked, column, knots in zip(ranks, rows.T, self._knots, strict=True):
            ranked[:] = np.interp(column, *knots)
        return np.where(np.isnan(rows), np.float32(-3), ranks.T)


class Contrasts(_Step):
    """Adds how pairs of columns that move together differ, which a tree cannot see by itself."""

    kind: Literal["contrasts"] = "contrasts"
    first: list[int]
    second: list[int]
    slopes: list[float]

    def __call__(self, rows: Matrix) -> Matrix:
        first, second, slopes = (self._arrays[name] for name in ("first", "second", "slopes"))
        logs = signed_log(rows)
        ratios = logs.take(first, axis=1) - logs.take(second, axis=1)
        bounded = rows.clip(-1e18, 1e18)
        residuals = bounded.take(first, axis=1) - slopes * bounded.take(second, axis=1)
        return np.hstack([rows, residuals, ratios])


Step = Annotated[
    Fill | Take | Rescale | Words | OneHot | Project | Ranks | Contrasts,
    Field(discriminator="kind"),
]


def transform(steps: Sequence[Step], rows: Matrix) -> Matrix:
    for step in steps:
        rows = step(rows)
    return rows
