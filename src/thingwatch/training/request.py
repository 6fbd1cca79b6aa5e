"""What `train` was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainRequest:
    data: tuple[Path, ...]
    output: Path
    recipe: str = "auto"
    test: tuple[Path, ...] = ()
    labels: Path | None = None
    target: str | None = None
    group: str | None = None
    keep: tuple[str, ...] = ()
    benign: tuple[str, ...] = ()
    epochs: int | None = None
    seed: int = 0
    cluster: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
