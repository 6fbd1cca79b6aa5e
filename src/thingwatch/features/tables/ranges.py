"""Where the training rows lay, and how far outside that a row is."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thingwatch.features.tables.columns import Fitted, Matrix

TAIL = 0.005  # of each class, at each end of a column
SURPRISE = 0.4  # for an unseen category, or a gap in a column that had none


class Ranges(Fitted):
    """A column's range spans every class, so that a rare class does not count as strange."""

    low: list[float]
    high: list[float]
    may_be_missing: list[bool]

    @classmethod
    def fit(cls, rows: Matrix, labels: NDArray[Any], numbers: int) -> Self:
        ends = np.array(
            [
                quantiles(rows[labels == label], [TAIL, 1 - TAIL], np.nan)
                for label in np.unique(labels)
            ]
        )
        low, high = np.nan_to_num([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])
        low[numbers:], high[numbers:] = 0, np.nanmax(rows[:, numbers:], axis=0, initial=0)
        return cls(
            low=low.tolist(),
            high=high.tolist(),
            may_be_missing=[bool(gap) for gap in np.isnan(rows).any(0).flat],
        )

    def strangeness(self, rows: Matrix) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """For each row: its distance outside, summed over the columns, and the worst column.

        Distances are in widths of the range, on a log scale, so that a row is strange through
        one wild value or through many unusual ones.
        """
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        outside = np.flatnonzero(~((rows >= low) & (rows <= high)))
        row, column = np.divmod(outside, rows.shape[1])
        values = rows.ravel()[outside].astype(np.float64)
        span = high.astype(np.float64) - low
        width = np.where(span > 0, span, np.maximum(np.abs(high) / 10, 1))
        distances = np.log1p(
            np.maximum(low[column] - values, values - high[column]) / width[column]
        )
        gaps = np.isnan(values)
        distances[gaps] = SURPRISE * ~np.array(self.may_be_missing)[column[gaps]]
        worst = np.zeros(len(rows), np.int64)
        rising = distances.argsort()
        worst[row[rising]] = column[rising]
        return np.bincount(row, distances, len(rows)).astype(np.float64), worst


def quantiles(rows: Matrix, shares: Any, default: float = 0.0) -> Matrix:
    """Values that occur, by share and column. A column without any gives `default`."""
    ordered = np.sort(rows, axis=0)  # NaN sorts last
    known = (~np.isnan(rows)).sum(0)
    places = np.round(np.outer(shares, np.maximum(known - 1, 0))).astype(np.int64)
    return np.where(known > 0, np.take_along_axis(ordered, places, axis=0), np.float32(default))
