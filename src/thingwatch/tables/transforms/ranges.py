"""Where the training rows lay, and how far outside that a row is."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thingwatch.tables.transforms.columns import FittedState, Matrix

TAIL = 0.005  # of each class, at each end of a column
SURPRISE = 0.4  # for an unseen category, or a gap in a column that had none
REACH = 2.0  # widths of the usual range: how far from a training value another is still near it
OUTLIER_REACH = 0.25  # the same for a distant outlier, as a share of its distance

Floats = NDArray[np.float64]


class Ranges(FittedState):
    """A column's usual range spans every class, so that a rare class is no outlier."""

    low: list[float]
    high: list[float]
    # For each column, the starts and ends in turn of the stretches near any training value.
    near: list[list[float]]
    may_be_missing: list[bool]

    @classmethod
    def fit(cls, rows: Matrix, labels: NDArray[Any], numbers: int) -> Self:
        by_class = (rows[labels == label] for label in np.unique(labels))
        ends = np.array(
            [quantiles(members, [TAIL, 1 - TAIL], np.nan) for members in by_class], float
        )
        low, high = np.nan_to_num([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])
        low[numbers:], high[numbers:] = 0, np.nanmax(rows[:, numbers:], axis=0, initial=0)
        return cls(
            low=low.tolist(),
            high=high.tolist(),
            near=list(map(_stretches, rows.T, low, high, _widths(low, high))),
            may_be_missing=[bool(np.isnan(column).any()) for column in rows.T],
        )

    def outlier_distances(self, rows: Matrix) -> tuple[Floats, NDArray[np.int64]]:
        """For each row: its distance outside the usual ranges, summed, and its worst column.

        Distances are in widths, on a log scale, so many unusual values add up. One value that is
        near no training value makes the distance infinite.
        """
        low, high, near = self._arrays
        outside = np.flatnonzero(
            ~((rows >= low.astype(np.float32)) & (rows <= high.astype(np.float32)))
        )
        row, column = np.divmod(outside, rows.shape[1])
        values = rows.ravel()[outside].astype(np.float64)
        beyond = np.maximum(low[column] - values, values - high[column])
        distances = np.log1p(beyond / _widths(low, high)[column])
        gaps = np.isnan(values)
        distances[gaps] = SURPRISE * ~np.array(self.may_be_missing)[column[gaps]]
        far = np.flatnonzero(distances > np.log1p(REACH))
        lonely = far[(near[column[far]] <= values[far, None]).sum(1) % 2 == 0]
        worst = np.zeros(len(rows), np.int64)
        rising = np.concatenate([distances.argsort(), lonely[distances[lonely].argsort()]])
        worst[row[rising]] = column[rising]
        distances[lonely] = np.inf
        return np.bincount(row, distances, len(rows)).astype(np.float64), worst

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        longest = max(map(len, self.near))
        near = [ends + [np.inf] * (longest - len(ends)) for ends in self.near]
        return np.array(self.low), np.array(self.high), np.array(near)


def quantiles(rows: Matrix, shares: Any, default: float = 0.0) -> Matrix:
    """Values that occur, by share and column. A column without any gives `default`."""
    ordered = np.sort(rows, axis=0)  # NaN sorts last
    known = (~np.isnan(rows)).sum(0)
    places = np.round(np.outer(shares, np.maximum(known - 1, 0))).astype(np.int64)
    return np.where(known > 0, np.take_along_axis(ordered, places, axis=0), np.float32(default))


def far_from_constant(values: Floats, constant: float) -> NDArray[np.bool_]:
    """By the same reach as for any other column. A gap is not far."""
    only = np.array(constant)
    return np.asarray(np.abs(values - constant) > REACH * _widths(only, only))


def _widths(low: Floats, high: Floats) -> Floats:
    return np.where(high > low, high - low, np.maximum(np.abs(high) / 10, 1))


def _stretches(column: Matrix, low: float, high: float, width: float) -> list[float]:
    values = np.unique(np.append(column[(column < low) | (column > high)], [low, high]))
    reach = np.maximum(REACH * width, OUTLIER_REACH * np.maximum(low - values, values - high))
    starts, ends = values - reach, values + reach
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    stretches = np.column_stack([starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]])
    return [float(end) for end in stretches.flat]
