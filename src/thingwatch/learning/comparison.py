"""Scores of several recipes on the same folds or seeds: mean, spread and paired tests."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import stats


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean with its standard deviation and Student's 95% interval."""

    mean: float
    sd: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        mean, sd = float(np.mean(values)), float(np.std(values, ddof=1))
        margin = float(stats.t.ppf(0.975, len(values) - 1) * sd / np.sqrt(len(values)))
        return cls(mean, sd, mean - margin, mean + margin)


@dataclass(frozen=True, slots=True)
class PairedTest:
    """`difference` is the first recipe's score less the other's, fold by fold."""

    difference: Estimate
    p_value: float

    @classmethod
    def of(cls, first: Sequence[float], other: Sequence[float]) -> "PairedTest":
        gaps = [a - b for a, b in zip(first, other, strict=True)]
        difference = Estimate.of(gaps)
        if difference.sd == 0:
            return cls(difference, float(difference.mean == 0))
        t = difference.mean / difference.sd * np.sqrt(len(gaps))
        return cls(difference, float(2 * stats.t.sf(abs(t), len(gaps) - 1)))


@dataclass(frozen=True, slots=True)
class Comparison:
    """`scores[recipe][measure]` has one value a fold. The first recipe is the reference."""

    scores: Mapping[str, Mapping[str, Sequence[float]]]
    notes: Sequence[str] = ()

    def estimate(self, recipe: str, measure: str = "macro_f1") -> Estimate:
        return Estimate.of(self.scores[recipe][measure])

    def against_first(self, recipe: str, measure: str = "macro_f1") -> PairedTest:
        first = next(iter(self.scores.values()))
        return PairedTest.of(first[measure], self.scores[recipe][measure])

    def plain(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        recipes = {
            recipe: {
                measure: {
                    "folds": list(values),
                    **asdict(self.estimate(recipe, measure)),
                    "lead_of_first": asdict(self.against_first(recipe, measure)),
                }
                for measure, values in measures.items()
            }
            for recipe, measures in self.scores.items()
        }
        return {"recipes": recipes, "notes": list(self.notes)}
