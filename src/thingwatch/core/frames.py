"""Tells a pandas or Polars frame from a path, without importing either library."""

from typing import Any, Protocol, TypeGuard


class Frame(Protocol):
    @property
    def dtypes(self) -> Any: ...


def is_frame(given: object) -> TypeGuard[Frame]:
    return hasattr(type(given), "columns") and hasattr(type(given), "dtypes")
