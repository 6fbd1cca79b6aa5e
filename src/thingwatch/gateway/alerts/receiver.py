"""What every receiver of alerts has in common."""

from typing import Protocol
from urllib.parse import SplitResult, urlsplit

from thingwatch.core.errors import UsageError
from thingwatch.traffic.incidents import Alert

TIMEOUT = 10  # seconds


class RefusedError(OSError):
    """The receiver is there, and turned down this alert for its content."""


class Receiver(Protocol):
    name: str

    def send(self, alert: Alert) -> None:
        """Return once the alert is taken; raise OSError if it may not have been."""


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
