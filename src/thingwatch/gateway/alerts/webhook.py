"""Alerts as JSON, posted to a URL."""

import base64
import http.client
from contextlib import closing
from urllib.parse import quote, unquote

from thingwatch import __version__
from thingwatch.gateway.alerts.receiver import TIMEOUT, RefusedError, split_url
from thingwatch.gateway.alerts.words import headline, plain_alert
from thingwatch.outputs.json_lines import json_line
from thingwatch.traffic.incidents import Alert

# Chat services show `text`, and would take these for links and mentions.
_MARKUP = str.maketrans("<>[]@", "(){}_")
_FOR_THE_CONTENT = (400, 403, 413, 422)  # a filtering proxy answers 403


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
        body = json_line({**plain_alert(alert), "text": headline(alert).translate(_MARKUP)})
        try:
            with closing(kind(url.netloc.rpartition("@")[2], timeout=TIMEOUT)) as connection:
                connection.request("POST", target or "/", body, self._headers)
                status = connection.getresponse().status
        except http.client.HTTPException as error:
            raise OSError("its answer was not HTTP") from error
        if status // 100 != 2:
            failure = RefusedError if status in _FOR_THE_CONTENT else OSError
            raise failure(f"it answered with status {status}")
