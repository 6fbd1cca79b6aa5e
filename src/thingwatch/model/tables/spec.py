"""The `preprocessing` of a table model's card."""

from typing import Literal

from pydantic import Field, PositiveFloat

from thingwatch.features.tables.columns import Columns, Fitted
from thingwatch.features.tables.ranges import Ranges
from thingwatch.features.tables.steps import Step


class Member(Fitted):
    """One learner of a model, in `name`.onnx and `name`.safetensors. Most models have one."""

    name: str
    kind: Literal["network", "trees"]
    weight: PositiveFloat = 1.0
    steps: list[Step]


class TableSpec(Fitted):
    dataset: str
    target: str
    columns: Columns
    members: list[Member] = Field(min_length=1)
    # The predicted class has the highest probability times its weight.
    class_weights: list[PositiveFloat]
    ranges: Ranges
    # Each class's medians and commonest categories, which `explain` compares a row with.
    typical: list[list[float | None]]
