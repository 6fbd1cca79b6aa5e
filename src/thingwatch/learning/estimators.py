"""Fits and runs any scikit-learn classifier, on rows or on images."""

import pickle
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning

from thingwatch.core.errors import UsageError
from thingwatch.learning.recipes.own import blamed_on, name_of


@dataclass(frozen=True, slots=True)
class FittedEstimator:
    estimator: Any
    classes: int

    @classmethod
    def fit(
        cls, template: Any, inputs: Any, labels: Any, classes: int, seed: int, weights: Any = None
    ) -> Self:
        """A clone of `template`. Each `random_state` that it leaves open takes the seed."""
        with blamed_on(name_of(template)), warnings.catch_warnings():
            warnings.simplefilter("once", ConvergenceWarning)
            if hasattr(template, "__sklearn_tags__") and is_regressor(template):
                raise UsageError(f"{name_of(template)} is a regressor; give a classifier")
            estimator = clone(template)
            unseeded = (
                name
                for name, value in estimator.get_params().items()
                if name.endswith("random_state") and value is None
            )
            estimator.set_params(**dict.fromkeys(unseeded, seed))
            estimator.fit(inputs, labels, **({} if weights is None else {"sample_weight": weights}))
        return cls(estimator, classes)

    def predicted(self, inputs: Any) -> NDArray[np.int64]:
        with blamed_on(name_of(self.estimator)):
            return np.asarray(self.estimator.predict(inputs), np.int64).ravel()

    def probabilities(self, inputs: Any) -> NDArray[np.float32]:
        """For an estimator that has none, the softmax of its margins, or else its one answer."""
        estimator = self.estimator
        with blamed_on(name_of(estimator)):
            if hasattr(estimator, "predict_proba"):
                known = estimator.predict_proba(inputs)
            elif hasattr(estimator, "decision_function"):
                margins = estimator.decision_function(inputs)
                known = softmax(np.c_[0 * margins, margins] if margins.ndim == 1 else margins, 1)
            else:
                return np.eye(self.classes, dtype=np.float32)[self.predicted(inputs)]
            probabilities = np.zeros((len(known), self.classes), np.float32)
            probabilities[:, getattr(estimator, "classes_", slice(None))] = known
        return probabilities

    @property
    def parameters(self) -> int:
        """Coefficients or tree nodes; 0 for an estimator that shows neither."""
        return _parameter_count(self.estimator)

    @property
    def size(self) -> int:
        """The bytes of its pickle; 0 if it has none."""
        try:
            return len(pickle.dumps(self.estimator))
        except (pickle.PicklingError, AttributeError, TypeError):
            return 0


def _parameter_count(estimator: Any) -> int:
    if hasattr(estimator, "steps"):
        return _parameter_count(estimator.steps[-1][1])
    if hasattr(estimator, "tree_"):
        return int(estimator.tree_.node_count)
    if hasattr(estimator, "estimators_"):
        members = estimator.estimators_
        return sum(map(_parameter_count, getattr(members, "flat", members)))
    arrays = [*getattr(estimator, "coefs_", ()), *getattr(estimator, "intercepts_", ())]
    if hasattr(estimator, "coef_"):
        arrays += [estimator.coef_, getattr(estimator, "intercept_", ())]
    return sum(int(np.size(array)) for array in arrays)
