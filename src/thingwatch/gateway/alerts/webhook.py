"""Alerts as JSON, posted to a URL."""

import base64
import http.client
import time
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote, unquote

from thingwatch import __version__
from thingwatch.gateway.alerts.receiver import (
    TIMEOUT,
    BusyError,
    RefusedError,
    split_url,
    without_markup,
)
from thingwatch.gateway.alerts.words import headline, plain_alert
from thingwatch.outputs.json_lines import json_line
from thingwatch.traffic.incidents import Alert

# Answers that may be about one alert, and the seconds for which it is still tried. A 403 can come
# from a filtering proxy, but also from a rate limit or a lapsed key.
_PATIENCE = {400: 0, 413: 0, 422: 0, 403: 15 * 60}
LONGEST_WAIT = 3600  # seconds, whatever Retry-After says


class Webhook:
    """Only a 2xx answer counts. Redirects are not followed, so alerts go where they were sent."""

    name = "webhook"

    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = split_url(url, self.name, ("http", "https"), "https://host/path")
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"thingwatch/{__version__}",
        }
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        elif self._url.username:
            login = unquote(f"{self._url.username}:{self._url.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def send(self, alert: Alert) -> None:
        url = self._url
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        target = quote(url._replace(scheme="", netloc="", fragment="").geturl(), "%/?&=:@+,;!$'()*")
        body = json_line({**plain_alert(alert), "text": without_markup(headline(alert))})
        try:
            with closing(kind(url.netloc.rpartition("@")[2], timeout=TIMEOUT)) as connection:
                connection.request("POST", target or "/", body, self._headers)
                answer = connection.getresponse()
        except http.client.HTTPException as error:
            raise OSError("its answer was not HTTP") from error
        if answer.status // 100 == 2:
            return
        cause = f"it answered with status {answer.status}"
        if seconds := _seconds_in(answer.getheader("Retry-After", "").strip()):
            raise BusyError(cause, seconds)
        if answer.status in _PATIENCE:
            raise RefusedError(cause, _PATIENCE[answer.status])
        raise OSError(cause)


def _seconds_in(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return min(seconds, LONGEST_WAIT) if seconds > 0 else 0
