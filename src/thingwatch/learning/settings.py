"""Settings that a recipe declares, and that `--set` or `--config` overrides."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from thingwatch.core.errors import UsageError


def _split_at_commas(given: Any) -> Any:
    return list(filter(None, map(str.strip, given.split(",")))) if isinstance(given, str) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]


class RecipeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with `changes`, whose values may be text as typed."""
        known = type(self).model_fields
        if strangers := sorted(set(changes) - set(known)):
            raise UsageError(
                f"there is no setting {strangers[0]!r} here; choose from {', '.join(sorted(known))}"
            )
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"]))
            raise UsageError(f"setting {name}={first['input']!r}: {first['msg']}") from error


class Schedule(RecipeSettings):
    """How the training loop runs. A patience of 0 turns its rule off."""

    epochs: PositiveInt = 50
    batch_size: int = Field(default=64, ge=2)
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    rate_schedule: Literal["plateau", "cosine"] = "plateau"
    plateau_patience: NonNegativeInt = 3
    plateau_factor: float = Field(default=0.5, gt=0, le=1)
    min_rate: NonNegativeFloat = 1e-6
    stop_patience: NonNegativeInt = 6
    keep_epoch: Literal["loss", "accuracy", "last"] = "loss"
    # bfloat16 is used only on a processor that has it, and pays only for large layers.
    precision: Literal["bfloat16", "float32"] = "bfloat16"
    tensorboard: str | None = None
