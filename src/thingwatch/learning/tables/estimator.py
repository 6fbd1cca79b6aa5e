"""Any table recipe as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from thingwatch.core.errors import InputError
from thingwatch.core.names import PROBLEM
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.tables.fit import fit_model
from thingwatch.learning.tables.labelled import TableSet
from thingwatch.learning.tables.parts import split_of
from thingwatch.learning.tables.setup import plan_for, profile_for, recipe_for
from thingwatch.tables.reader.table import FrameTable, TableReader

_TARGET, _GROUP = "(target)", "(groups)"


class DataError(InputError, ValueError):
    """scikit-learn expects a ValueError for data that does not fit."""


class TableClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Takes a NumPy array, or a Polars or pandas frame with numbers, text and gaps.

    As `thingwatch train` does, it leaves out leaking columns (see `dropped_columns_`) and
    duplicates, and holds back validation rows. The test split is the caller's.
    """

    def __init__(
        self,
        recipe: str = "auto",
        *,
        epochs: int | None = None,
        keep: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        random_state: int = 0,
    ) -> None:
        self.recipe = recipe
        self.epochs = epochs
        self.keep = keep
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:  # noqa: N803
        """Rows of one of `groups` stay together when validation rows are held back."""
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y, groups)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        frame = _frame_of(X)
        self.n_features_in_ = frame.width
        self._columns = frame.columns
        # Numbers stand in for the labels, so that classes which differ only in case stay apart.
        frame = frame.with_columns(pl.Series(_TARGET, numbers))
        if groups is not None:
            frame = frame.with_columns(pl.Series(_GROUP, np.asarray(groups).astype(str)))
        request = TrainRequest(
            data=(),
            recipe=self.recipe,
            target=_TARGET,
            group=None if groups is None else _GROUP,
            keep=tuple(self.keep),
            epochs=self.epochs,
            seed=self.random_state,
            settings={"max_rows": max(frame.height, 100), **(self.settings or {})},
        )
        recipe = recipe_for(request)
        try:
            found = profile_for(request, recipe.settings, TableSet.of(frame))
            found = replace(
                found, classes=[str(self.classes_[int(number)]) for number in found.classes]
            )
            with split_of(
                found, replace(plan_for(request, recipe.settings), test_share=0)
            ) as parts:
                self.model_ = fit_model(recipe, found, parts, self.random_state).model
        except InputError as error:
            raise DataError(str(error)) from error
        self._order = np.argsort(sorted(range(len(self.classes_)), key=str))
        self.dropped_columns_ = {name: why for name, why in found.dropped.items() if name != _GROUP}
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float32]:  # noqa: N803
        return self._probabilities(X)[:, self._order]

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """For `auto` this leans towards rare classes, so it is not always the likeliest class."""
        probabilities = self._probabilities(X)
        return np.asarray(
            self.classes_[self._order.argsort()][self.model_.predicted(probabilities)]
        )

    def _probabilities(self, given: Any) -> NDArray[np.float32]:
        check_is_fitted(self, "model_")
        frame, columns = _frame_of(given), self.model_.spec.columns
        if not hasattr(given, "columns"):
            if frame.width != self.n_features_in_:
                raise DataError(
                    f"X has {frame.width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input"
                )
            frame.columns = self._columns
        try:
            (batch,) = TableReader("X", FrameTable(frame)).batches(
                columns.numbers, list(columns.texts), {}
            )
        except InputError as error:
            raise DataError(f"X: {error}") from error
        if batch[PROBLEM].count():
            raise DataError(f"X: {batch[PROBLEM].drop_nulls()[0]}")
        return self.model_.probabilities(columns.encode(batch))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _frame_of(given: Any) -> pl.DataFrame:
    if isinstance(given, pl.DataFrame):
        return given.clone()
    if hasattr(given, "columns"):  # pandas, whose own conversion would need pyarrow
        cells = {str(name): given[name].to_numpy() for name in given.columns}
    else:
        array = check_array(given, dtype=None, ensure_all_finite=False)
        cells = {f"x{place}": column for place, column in enumerate(array.T)}
    return pl.DataFrame(
        {
            name: column.astype(str) if column.dtype == object else column
            for name, column in cells.items()
        }
    )
