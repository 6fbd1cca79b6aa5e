"""pandas and Polars frames, given in place of a file."""

from typing import Any

import numpy as np
import polars as pl

from thingwatch.core.names import column_names

FRAME_NAME = "the frame"


def as_polars(frame: Any) -> pl.DataFrame:
    """A named pandas index becomes a column. Polars' own conversion would need pyarrow."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    names = column_names([str(name) for name in frame.columns])
    return pl.DataFrame([_series(name, frame.iloc[:, at]) for at, name in enumerate(names)])


def _series(name: str, column: Any) -> pl.Series:
    kind = getattr(column.dtype, "kind", "O")
    if kind in "iuf" and isinstance(column.dtype, np.dtype):
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    if kind in "iuf":
        return pl.Series(name, column.to_numpy(np.float64, na_value=np.nan), nan_to_null=True)
    texts = pl.Series(name, [str(cell) for cell in column], pl.String)
    return texts.scatter(np.flatnonzero(column.isna()), None)
