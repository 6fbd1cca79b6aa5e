"""IGWO: a grey wolf search with two leaders, Lévy flights and wavelet mutation.

`igwo` minimises any function of a point in the cube [-1, 1]ⁿ, and `tune` any function of named
settings. The equation numbers are those of Sait and Alkhurayyif.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Point = NDArray[np.float64]
# Works like `map`. Each round's candidates are independent, so a pool or a cluster can take them.
Spread = Callable[[Callable[[Point], float], Sequence[Point]], Iterable[float]]

MAX_WOLVES = 20
MUTATED_SHARE = 0.3
LEVY_WEIGHT = 0.02  # λ1
WAVELET_WEIGHT = 0.05  # λ2
LEVY_INDEX = 1.5
LEVY_SCALE = 0.6966  # Mantegna's constant for that index
MAX_DILATION = 1e4


@dataclass(frozen=True, slots=True)
class Found:
    """The best point, its cost, and the cost of every candidate in the order tried."""

    point: Point
    cost: float
    costs: list[float]


@dataclass(frozen=True, slots=True)
class Range:
    """Numbers from `low` to `high`: whole ones if both are, and evenly by ratio with `log`."""

    low: float
    high: float
    log: bool = False

    def value(self, coordinate: float) -> float:
        share = (float(coordinate) + 1) / 2
        if self.log:
            value: float = self.low * (self.high / self.low) ** share
        else:
            value = self.low + share * (self.high - self.low)
        return round(value) if isinstance(self.low + self.high, int) else value

    def coordinate(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.log:
            return 2 * math.log(value / self.low) / math.log(self.high / self.low) - 1
        return 2 * (value - self.low) / (self.high - self.low) - 1


@dataclass(frozen=True, slots=True)
class Choice:
    options: Sequence[Any]

    def value(self, coordinate: float) -> Any:
        count = len(self.options)
        return self.options[min(int((coordinate + 1) / 2 * count), count - 1)]

    def coordinate(self, value: Any) -> float:
        place = self.options.index(value) if value in self.options else 0
        return (2 * place + 1) / len(self.options) - 1


Space = Mapping[str, Range | Choice]


def settings_at(space: Space, point: Point) -> dict[str, Any]:
    return {name: axis.value(at) for (name, axis), at in zip(space.items(), point, strict=True)}


def point_of(space: Space, settings: Mapping[str, Any]) -> Point:
    return np.array([axis.coordinate(settings[name]) for name, axis in space.items()])


def tune(
    cost: Callable[[dict[str, Any]], float],
    space: Space,
    evaluations: int,
    *,
    seed: int,
    start: Mapping[str, Any] | None = None,
    spread: Spread = map,
) -> tuple[dict[str, Any], Found]:
    """The settings in `space` of lowest cost. Those of `start` are tried first."""
    found = igwo(
        partial(_cost_of_settings, cost, space),
        len(space),
        evaluations,
        seed=seed,
        start=None if start is None else point_of(space, start),
        spread=spread,
    )
    return settings_at(space, found.point), found


def igwo(
    cost: Callable[[Point], float],
    dimensions: int,
    evaluations: int,
    *,
    seed: int,
    start: Point | None = None,
    spread: Spread = map,
) -> Found:
    """Call `cost` exactly `evaluations` times. A cost of NaN counts as the worst."""
    random = np.random.default_rng(seed)
    wolves = min(max(round(math.sqrt(evaluations) / 1.5), 3), MAX_WOLVES, evaluations)
    candidates = random.uniform(-1, 1, (wolves, dimensions))
    if start is not None:
        candidates[0] = start
    pack, pack_costs = candidates.copy(), np.full(wolves, np.inf)
    tried: list[float] = []
    while True:
        candidates = candidates[: evaluations - len(tried)]
        costs = np.array(list(spread(cost, list(candidates))), np.float64)
        costs[np.isnan(costs)] = np.inf
        tried += costs.tolist()
        # A wolf moves only to a better place, so the leaders are the best places ever seen.
        better = np.flatnonzero(costs < pack_costs[: len(costs)])
        pack[better], pack_costs[better] = candidates[better], costs[better]
        leaders = np.argsort(pack_costs, kind="stable")[:2]
        if len(tried) == evaluations:
            return Found(pack[leaders[0]], float(pack_costs[leaders[0]]), tried)
        progress = len(tried) / evaluations
        candidates = np.where(
            random.random((wolves, 1)) < MUTATED_SHARE,
            _mutated(pack, pack_costs, progress, random),
            _hunting(pack, pack[leaders], progress, random),
        ).clip(-1, 1)


def _hunting(pack: Point, leaders: Point, progress: float, random: np.random.Generator) -> Point:
    """Equations 4 to 6: the mean of a step about each leader, shorter as the search goes on."""
    shape = (len(leaders), *pack.shape)
    distance = np.abs(random.uniform(0, 2, shape) * leaders[:, None] - pack)
    reach = 2 * (1 - progress) * random.uniform(-1, 1, shape)
    return np.asarray((leaders[:, None] - reach * distance).mean(0))


def _mutated(pack: Point, costs: Point, progress: float, random: np.random.Generator) -> Point:
    """Equations 7 to 9: a wolf that lags further behind the leader flies further."""
    with np.errstate(all="ignore"):
        lag = np.nan_to_num((costs - costs.min()) / abs(costs.min()), nan=0).clip(0, 1)
    sigma = np.exp(lag)[:, None]
    flight = random.normal(0, LEVY_SCALE, pack.shape) / np.abs(random.normal(size=pack.shape)) ** (
        1 / LEVY_INDEX
    )
    phase = random.uniform(-2.5, 2.5, pack.shape)
    wavelet = np.exp(-(phase**2) / 2) * np.cos(5 * phase) / math.sqrt(MAX_DILATION**progress)
    moved = (pack + LEVY_WEIGHT * sigma * flight + WAVELET_WEIGHT * wavelet).clip(-1, 1)
    return np.asarray(moved + wavelet * np.where(wavelet > 0, 1 - moved, moved + 1))


def _cost_of_settings(cost: Callable[[dict[str, Any]], float], space: Space, point: Point) -> float:
    return cost(settings_at(space, point))
