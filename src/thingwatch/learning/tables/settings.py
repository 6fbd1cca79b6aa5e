"""The settings of table recipes."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from thingwatch.learning.settings import Names, RecipeSettings, Schedule


class DataSettings(RecipeSettings):
    columns: Names = ()
    drop: Names = ()
    text_columns: Names = ()
    max_rows: Annotated[int, Field(ge=100)] | None = None  # held in memory


class TableSettings(DataSettings):
    sample: float = Field(default=1.0, gt=0, le=1)  # of each class's training rows
    test_share: float = Field(default=0.2, gt=0, lt=1)
    validation_share: float = Field(default=0.2, gt=0, lt=1)  # of the rest
    clean: bool = False
    refit: bool = False
    search: NonNegativeInt = 0


class NetworkSettings(TableSettings, Schedule):
    balance: bool = False
    attack: bool = False
    most_examples: PositiveInt | None = None  # fewer epochs are run where they would show more


class SelectingSettings(NetworkSettings):
    features: PositiveInt = 20
    max_correlation: float = Field(default=0.95, gt=0, le=1)


class WordSettings(NetworkSettings):
    word_width: int = Field(default=100, ge=1, le=1000)
    word_window: PositiveInt = 5


class ProjectingSettings(WordSettings):
    components: PositiveInt = 50


class ResidualSettings(NetworkSettings):
    features: PositiveInt = 49
    depth: int = Field(default=28, ge=10, le=202)
    width: int = Field(default=2, ge=1, le=16)


class TreeSettings(TableSettings):
    trees: PositiveInt = 200
    leaves: int = Field(default=63, ge=2, le=128)
    tree_rate: float = Field(default=0.06, gt=0, le=1)
    l2: NonNegativeFloat = 1.0
    leaf_rows: PositiveInt = 20
    tree_patience: NonNegativeInt = 0


class BlendSettings(TreeSettings, NetworkSettings):
    pairs: PositiveInt = 60
    class_weights: bool = True


class ForestSettings(TableSettings):
    trees: PositiveInt = 100
    leaf_rows: PositiveInt = 1


class LogisticSettings(TableSettings):
    l2: PositiveFloat = 1.0


class OwnSettings(TableSettings):
    """For a user's estimator. With `none` it gets a pandas frame of the columns as they are."""

    prepare: Literal["standard", "min-max", "none"] = "standard"


class OwnNetworkSettings(NetworkSettings):
    prepare: Literal["standard", "min-max"] = "standard"
