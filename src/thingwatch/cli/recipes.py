from typing import Annotated

import typer

from thingwatch.cli import learning
from thingwatch.core.errors import UsageError


def recipes(
    name: Annotated[str | None, typer.Argument(help="Show this recipe's settings.")] = None,
) -> None:
    """List the recipes that train and compare take."""
    from thingwatch.learning.recipes import recipes as registry

    lines = []
    for family, known in registry().items():
        if name is None and known:
            rows = [(recipe.name, recipe.summary) for recipe in known.values()]
            lines += [f"For {family}:", *learning.aligned(rows, "  ")]
        elif name in known:
            settings = known[name].settings.model_dump(mode="json")
            rows = [
                (key, "" if value in (None, []) else str(value)) for key, value in settings.items()
            ]
            lines += [
                f"{name}, for {family}: {known[name].summary}",
                *learning.aligned(sorted(rows), "  "),
            ]
    if not lines:
        raise UsageError(f"there is no recipe {name!r}; thingwatch recipes lists them")
    learning.print_lines(lines)
