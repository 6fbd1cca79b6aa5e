"""What `train` or `compare` was asked to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

from thingwatch.core.errors import InputError, UsageError
from thingwatch.core.source import STDIN, PathLike, Paths, names_in

Names = str | Iterable[str]


class DataOptions(TypedDict, total=False):
    """Keywords named as the command line's options. `settings` holds those of `--set`."""

    labels: PathLike | None
    target: str | None
    group: str | None
    keep: Names
    benign: Names
    settings: Mapping[str, Any] | None


class TrainOptions(DataOptions, total=False):
    epochs: int | None
    seed: int
    cluster: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainRequest:
    data: tuple[Path, ...]
    output: Path = Path()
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

    @classmethod
    def of(cls, data: Paths, options: DataOptions, kind: type[DataOptions], **fields: Any) -> Self:
        if strangers := options.keys() - kind.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(strangers)!r}")
        labels = options.get("labels")
        fields |= options
        fields |= {
            "labels": Path(labels) if labels else None,
            "keep": names_of(options.get("keep", ())),
            "benign": names_of(options.get("benign", ())),
            "settings": options.get("settings") or {},
        }
        return cls(data=data_paths(data), **fields)

    def for_each(self, recipes: Mapping[str, Iterable[tuple[str, Any]]]) -> list[Self]:
        """One request for each recipe, given with its default settings, with those that it has."""
        known = {name: dict(defaults).keys() for name, defaults in recipes.items()}
        if strangers := set(self.settings).difference(*known.values()):
            raise UsageError(f"none of these recipes has the setting {min(strangers)!r}")
        return [
            replace(
                self, recipe=name, settings={k: v for k, v in self.settings.items() if k in own}
            )
            for name, own in known.items()
        ]


def data_paths(given: Paths, required: bool = True) -> tuple[Path, ...]:
    paths = tuple(map(Path, names_in(given)))
    if required and not paths:
        raise UsageError("name at least one file or folder of labelled data")
    for path in paths:
        if str(path) == STDIN:
            raise UsageError("labelled data is read more than once: name a file, not stdin")
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
    return paths


def names_of(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
