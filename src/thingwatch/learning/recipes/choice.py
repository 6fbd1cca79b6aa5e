"""A recipe as the user gave it: a name, `MODULE:OBJECT` or the object, with settings of its own."""

import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from thingwatch.core.errors import UsageError
from thingwatch.learning.recipes.own import checked, name_of

_BEFORE_SETTING = re.compile(r",\s*(?=[\w-]+\s*=)")


@dataclass(frozen=True, slots=True)
class RecipeChoice:
    label: str  # what results call it
    name: str
    own: Any = None  # the user's estimator, or function that builds a network
    settings: Mapping[str, Any] = field(default_factory=dict)


def choice_of(given: Any) -> RecipeChoice:
    """From `NAME,KEY=VALUE,...`, an object, or a pair of either and a mapping of settings."""
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping):
        choice = choice_of(given[0])
        label = ",".join([choice.label, *(f"{key}={value}" for key, value in given[1].items())])
        return replace(choice, label=label, settings={**choice.settings, **given[1]})
    if hasattr(given, "as_recipe") and (ours := given.as_recipe()):
        return choice_of(ours)
    if not isinstance(given, str):
        own = checked(given)
        return RecipeChoice(name_of(own), name_of(own), own)
    name, *changes = _BEFORE_SETTING.split(given.strip())
    if "=" in name:
        raise UsageError(f"write a recipe with its settings as NAME,KEY=VALUE, not {given!r}")
    pairs = (change.partition("=") for change in changes)
    settings = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    return RecipeChoice(given, name, checked(_imported(name)) if ":" in name else None, settings)


def choices_of(given: Any) -> list[RecipeChoice]:
    """From one recipe, a list of them, or a mapping from labels to them."""
    if isinstance(given, Mapping):
        return [replace(choice_of(each), label=str(label)) for label, each in given.items()]
    is_one = isinstance(given, str) or callable(given) or hasattr(given, "fit")
    choices: list[RecipeChoice] = []
    uses: Counter[str] = Counter()
    for each in [given] if is_one else given:
        choice = choice_of(each)
        uses[choice.label] += 1
        if uses[choice.label] > 1:
            if isinstance(each, str):
                raise UsageError(
                    f"the recipe {each} is named twice; to compare two settings of it, write them "
                    f"after its name: --recipe {choice.name},KEY=VALUE"
                )
            choice = replace(choice, label=f"{choice.label} ({uses[choice.label]})")
        choices.append(choice)
    return choices


def _imported(name: str) -> Any:
    """`module:object`, from the working folder or an installed package, or `file.py:object`."""
    module, _, attribute = name.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = str(Path(module).resolve().parent), Path(module).stem
    sys.path.insert(0, folder)
    try:
        found = import_module(module)
    except Exception as error:  # the user's module may raise anything
        raise UsageError(f"{module} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
        sys.path.append(folder)  # for what it imports later, but behind the libraries
    if not hasattr(found, attribute):
        raise UsageError(f"{found.__file__} has no {attribute!r}")
    return getattr(found, attribute)
