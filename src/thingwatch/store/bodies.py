"""Dataclasses to and from the JSON that rows hold."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from thingwatch.store.database import StateError

Body = TypeVar("Body")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dumped(body: object, without: set[str] | None = None) -> str:
    kind: type = type(body)
    return _adapter(kind).dump_json(body, exclude=without).decode()


def loaded(kind: type[Body], text: str) -> Body:
    plain: type = kind
    try:
        body: Body = _adapter(plain).validate_json(text)
    except ValidationError as error:
        raise StateError(f"the state is damaged: a {kind.__name__} cannot be read") from error
    return body
