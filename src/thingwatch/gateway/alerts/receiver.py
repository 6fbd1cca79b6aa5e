"""What every receiver of alerts has in common."""

from typing import Protocol
from urllib.parse import SplitResult, urlsplit

from thingwatch.core.errors import UsageError
from thingwatch.traffic.incidents import Alert

TIMEOUT, FIRST_RETRY, LONGEST_RETRY = 10, 0.5, 60  # seconds
TEST = "test"  # the `kind` of an alert that only tries the receivers
# Chat services would take these for links and mentions.
_MARKUP = str.maketrans("<>[]@", "(){}_")


class RefusedError(OSError):
    """The receiver turned down this alert, perhaps for its content.

    Where it takes later ones, this one is tried for `patience` more seconds.
    """

    def __init__(self, cause: str, patience: float = 0) -> None:
        super().__init__(cause)
        self.patience = patience


class BusyError(OSError):
    """The receiver asked to be left alone for some `seconds`."""

    def __init__(self, cause: str, seconds: float) -> None:
        super().__init__(cause)
        self.seconds = seconds


class Receiver(Protocol):
    name: str

    def send(self, alert: Alert) -> None:
        """Return once the alert is taken; raise OSError if it may not have been."""


def without_markup(text: str) -> str:
    return text.translate(_MARKUP)


def split_url(url: str, name: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    """The message leaves the URL out, since it may hold a password."""
    wrong = UsageError(f"the {name} address must look like {example}")
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        is_sound = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        raise wrong from None  # the cause quotes what it took for a port
    if not is_sound:
        raise wrong
    return parts
