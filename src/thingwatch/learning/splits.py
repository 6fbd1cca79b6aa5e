"""Splits that keep each group whole and each class in every part."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thingwatch.core.errors import InputError
from thingwatch.core.text import counted

_SHUFFLED_GROUPS = 20_000  # few, uneven groups are dealt many times, and the evenest deal is kept
_MOST_DEALS = 200


class TooRareError(InputError):
    """A class has too few examples, or groups of them, to be in every part."""


def split(
    labels: NDArray[Any],
    groups: NDArray[Any] | None,
    shares: Sequence[float],
    classes: Sequence[str],
    seed: int,
) -> NDArray[np.int8]:
    """The part of each example, as an index into `shares`. Equal shares make folds."""
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    pairs, sizes = np.unique(units * len(classes) + labels, return_counts=True)
    pair_unit, pair_class = np.divmod(pairs, len(classes))
    spread = np.bincount(pair_class, minlength=len(classes))
    noun = "distinct example" if groups is None else "group"
    if spread.min() < len(shares):
        rare = int(spread.argmin())
        raise TooRareError(
            f"the class {classes[rare]} is too rare to split: it has "
            f"{counted(int(spread[rare]), noun)} where {len(shares)} parts each need one"
        )

    # A group that holds several classes is dealt with the rarest of them.
    rarity = spread.argsort(kind="stable").argsort()
    stratum = np.full(units.max() + 1, len(classes))
    np.minimum.at(stratum, pair_unit, rarity[pair_class])
    strata = [np.flatnonzero(stratum == rank) for rank in np.unique(stratum)]
    unit_sizes, wanted = np.bincount(units), np.asarray(shares) / sum(shares)
    random = np.random.default_rng(seed)

    def deal() -> tuple[int, float, NDArray[np.int8]]:
        parts = np.empty(len(stratum), np.int8)
        for members in strata:
            order = random.permutation(members)
            parts[order] = _cut(unit_sizes[order], wanted, random)
        held = np.zeros((len(classes), len(shares)))
        np.add.at(held, (pair_class, parts[pair_unit]), sizes)
        unevenness = np.abs(held / held.sum(1, keepdims=True) - wanted).sum()
        return int((held == 0).sum()), float(unevenness), parts

    deals = int(np.clip(_SHUFFLED_GROUPS // len(stratum), 1, _MOST_DEALS))
    empty, _, parts = min((deal() for _ in range(deals)), key=lambda dealt: dealt[:2])
    if empty:
        raise TooRareError(
            f"the groups cannot be dealt so that each of {len(shares)} parts holds every class"
        )
    return parts[units]


def _cut(sizes: NDArray[Any], shares: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Cut a run of groups into parts of about these shares, none of them empty if it can be."""
    count, parts = len(sizes), len(shares)
    if count < parts:
        return random.permutation(parts)[:count]
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    starts = [0]
    for part, ideal in enumerate(np.searchsorted(middles, shares.cumsum()[:-1]), 1):
        starts.append(min(max(int(ideal), starts[-1] + 1), count - parts + part))
    return np.repeat(np.arange(parts), np.diff([*starts, count]))
