"""A user's own method: a scikit-learn estimator, or a function that builds a PyTorch module."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from thingwatch.core.errors import ThingwatchError, UsageError

_KINDS = "give a scikit-learn classifier, or a function (inputs, classes) that builds an nn.Module"


def checked(given: Any) -> Any:
    """An estimator or a builder. An estimator's class, or a function that makes one, is called."""
    if hasattr(given, "state_dict") and not isinstance(given, type):
        raise UsageError(f"each fold needs a new {name_of(given)}: {_KINDS}")
    if callable(given) and (not is_estimator(given) or isinstance(given, type)):
        with suppress(TypeError, ValueError):
            if not is_estimator(given):
                inspect.signature(given).bind(0, 0)
                return given
        with blamed_on(name_of(given)):
            given = given()
    if not (is_estimator(given) and hasattr(given, "predict") and hasattr(given, "get_params")):
        raise UsageError(f"{name_of(given)} is not a recipe: {_KINDS}")
    return given


def is_estimator(own: Any) -> bool:
    return hasattr(own, "fit") and not hasattr(own, "state_dict")


def name_of(own: Any) -> str:
    own = getattr(own, "func", own)
    return str(getattr(own, "__name__", type(own).__name__))


def parameters_of(own: Any) -> list[str]:
    """What can be set: an estimator's parameters, or a builder's after the first two."""
    if is_estimator(own):
        return list(own.get_params())
    return list(inspect.signature(own).parameters)[2:]


def configured(own: Any, changes: Mapping[str, Any]) -> Any:
    """A copy with these parameters, whose values may be text as typed."""
    values = {name: _value_of(value) for name, value in changes.items()}
    if not is_estimator(own):
        return partial(own, **values)
    from sklearn.base import clone

    with blamed_on(name_of(own)):
        return clone(own).set_params(**values)


def built_network(build: Any, example: Any, inputs: Any, classes: int) -> Any:
    """The network, once it has given logits for `example`, a batch of two inputs."""
    import torch

    name = name_of(build)
    with blamed_on(name):
        network = build(inputs, classes)
        if not isinstance(network, torch.nn.Module):
            raise UsageError(f"{name} returned {type(network).__name__}, not an nn.Module")
        with torch.no_grad():
            shape = tuple(network.eval()(example).shape)
    if shape not in ((2, classes), (2, 1 if classes == 2 else classes)):
        raise UsageError(
            f"{name} must give a logit for each class, of shape (batch, {classes}); for a batch "
            f"of 2 it gives {shape}"
        )
    return network


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Report a fault in the user's code as theirs."""
    try:
        yield
    except ThingwatchError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"the recipe {name} failed: {type(error).__name__}: {cause}") from error


def _value_of(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value.title() if value in ("true", "false", "none") else value)
    return value
