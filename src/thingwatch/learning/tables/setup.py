"""From what `train` or `compare` was asked to a recipe, a profile of the data and a split plan."""

from dataclasses import replace

from thingwatch.learning.recipes import recipe_named
from thingwatch.learning.recipes.tables import TableRecipe
from thingwatch.learning.request import TrainRequest
from thingwatch.learning.tables.labelled import TableSet
from thingwatch.learning.tables.parts import SplitPlan
from thingwatch.learning.tables.profile import DataChoices, DataProfile, profile_of
from thingwatch.learning.tables.settings import DataSettings, NetworkSettings, TableSettings


def recipe_for(request: TrainRequest) -> TableRecipe:
    recipe = recipe_named(request.recipe, "tables")
    assert isinstance(recipe, TableRecipe)
    changes = dict(request.settings)
    if request.epochs is not None and isinstance(recipe.settings, NetworkSettings):
        changes |= {"epochs": request.epochs, "most_examples": None}
    return replace(recipe, settings=recipe.settings.overridden(changes))


def profile_for(
    request: TrainRequest, settings: DataSettings, tables: TableSet | None = None
) -> DataProfile:
    choices = DataChoices(
        target=request.target,
        group=request.group,
        keep=request.keep,
        benign=request.benign,
        columns=settings.columns,
        drop=settings.drop,
        text_columns=settings.text_columns,
        max_rows=settings.max_rows,
        seed=request.seed,
    )
    return profile_of(tables or TableSet.at(request.data, request.labels, request.target), choices)


def plan_for(request: TrainRequest, settings: TableSettings) -> SplitPlan:
    return SplitPlan(
        test_share=0 if request.test else settings.test_share,
        validation_share=settings.validation_share,
        seed=request.seed,
    )
