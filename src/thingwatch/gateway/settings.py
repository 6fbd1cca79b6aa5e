"""The settings of `watch` and `serve`, from a TOML file and from arguments."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from thingwatch.core.errors import UsageError
from thingwatch.core.source import PathLike
from thingwatch.store.memory import LEARNING_HOURS
from thingwatch.store.retention import Retention


def _anchored(path: Path, info: ValidationInfo) -> Path:
    """A path in a file is relative to that file, wherever the service is started from."""
    return Path(info.context or "") / os.path.expanduser(path)  # Path's raises at an unknown user


def _not_empty(value: Any) -> Any:
    if value == "":
        raise ValueError("name a path, or leave the setting out")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _host_names(hosts: list[str]) -> list[str]:
    """As copied from a browser, a name comes with a scheme and a port."""
    return [urlsplit(host if "//" in host else f"//{host}").hostname or host for host in hosts]


Place = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(_anchored)]
Texts = Annotated[list[str], BeforeValidator(_listed)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class WatchSettings(_Section):
    interface: str | None = None
    filter: str | None = None
    follow: Place | None = None
    netflow: str | None = None
    exporters: Texts = []
    baselines: bool = True
    learning_hours: float = Field(default=LEARNING_HOURS, gt=0, le=24 * 365)
    retention_days: float = Field(default=Retention().days, gt=0)
    state_megabytes: float = Field(default=Retention().megabytes, ge=4)


class AlertSettings(_Section):
    eve: Place | None = None
    syslog: str | None = None
    webhook: str | None = None
    webhook_token: str | None = Field(default=None, pattern=r"^[ -~]+$")
    mqtt: str | None = None


class ServeSettings(_Section):
    host: str = Field(default="127.0.0.1", min_length=1)  # an empty one would be every address
    port: int = Field(default=8460, ge=0, le=65535)
    allowed_hosts: Annotated[Texts, AfterValidator(_host_names)] = []
    upload_megabytes: float = Field(default=200, gt=0)


class Settings(_Section):
    state: Place | None = None
    home_net: Texts = []
    model: Annotated[list[Place], BeforeValidator(_listed)] = []
    watch: WatchSettings = WatchSettings()
    alerts: AlertSettings = AlertSettings()
    serve: ServeSettings = ServeSettings()


_SOURCES = ("interface", "follow", "netflow")
_SECTIONS: dict[str, type[_Section]] = {
    "watch": WatchSettings,
    "alerts": AlertSettings,
    "serve": ServeSettings,
}


def load_settings(
    config: PathLike | None, given: dict[str, Any], has_stream: bool = False
) -> Settings:
    """`given` names settings without their sections, and overrules the file unless it is None."""
    values = _read(Path(config)).model_dump() if config else Settings().model_dump()
    given = {name: value for name, value in given.items() if value is not None}
    if has_stream or given.keys() & set(_SOURCES):  # in place of the file's source
        values["watch"] |= dict.fromkeys(_SOURCES)
        if "interface" not in given:
            values["watch"]["filter"] = None
        if "netflow" not in given:
            values["watch"]["exporters"] = []
    for name, value in given.items():
        section = _section_of(name)
        (values[section] if section else values)[name] = value
    return _checked(values, None)


def _section_of(name: str) -> str | None:
    return next((part for part, kind in _SECTIONS.items() if name in kind.model_fields), None)


def _why_unknown(name: str) -> str:
    if section := _section_of(name):
        return f"it belongs under [{section}]"
    if name in Settings.model_fields:
        return "it belongs above the first [section]"
    return "no such setting"


def _read(path: Path) -> Settings:
    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")), path)
    except ValueError as error:
        raise UsageError(f"{path} is not a TOML file in UTF-8: {error}") from error


def _checked(values: dict[str, Any], path: Path | None) -> Settings:
    try:
        return Settings.model_validate(values, context=path and path.absolute().parent)
    except ValidationError as error:
        first = error.errors()[0]
        is_unknown = first["type"] == "extra_forbidden"
        cause = _why_unknown(str(first["loc"][-1])) if is_unknown else first["msg"]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"{f'{path}: ' if path else ''}{place}: {cause}") from None
