"""The recipe for the device detector."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from thingwatch.learning.recipes import Recipe
from thingwatch.learning.settings import RecipeSettings


class DetectorSettings(RecipeSettings):
    trees: PositiveInt = 300
    leaves: int = Field(default=20, ge=2, le=63)
    learning_rate: PositiveFloat = 0.15
    synthetic_draws: int = Field(default=400, ge=10)  # of each scenario
    false_alarms_a_day: NonNegativeFloat = 0.01  # `suspicious` ones, for each benign device


RECIPES = (
    Recipe(
        name="boosted-trees",
        summary="The device detector: trees over windows of each host's flows",
        settings=DetectorSettings(),
    ),
    Recipe(name="auto", summary="The same as boosted-trees", settings=DetectorSettings()),
)
