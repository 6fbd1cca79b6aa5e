"""Carries alerts from the outbox to receivers, each in a thread that holds up nothing else."""

import logging
import threading
import time
from contextlib import suppress

from thingwatch.core.atomic import refuse_overwrite
from thingwatch.core.errors import cause_of
from thingwatch.gateway.alerts.receiver import Receiver, RefusedError
from thingwatch.gateway.settings import Settings
from thingwatch.store.database import FILE, Database, StateError
from thingwatch.store.outbox import OutboxCursor
from thingwatch.traffic.incidents import Alert

FIRST_RETRY, LONGEST_RETRY = 0.5, 60  # seconds
LAST_CHANCE = 3

log = logging.getLogger("thingwatch")


def receivers_of(settings: Settings, stream: str | None) -> list[Receiver]:
    alerts = settings.alerts
    receivers: list[Receiver] = []
    if alerts.eve:
        from thingwatch.gateway.alerts.eve import EVE_LOG, EveFile

        database = settings.state and settings.state / FILE
        inputs = (stream, settings.watch.follow, database, "/dev/stdin")
        refuse_overwrite(alerts.eve, filter(None, inputs), EVE_LOG)
        alerts.eve.parent.mkdir(parents=True, exist_ok=True)
        receivers.append(EveFile(alerts.eve))
    if alerts.syslog:
        from thingwatch.gateway.alerts.syslog import Syslog

        receivers.append(Syslog(alerts.syslog))
    if alerts.webhook:
        from thingwatch.gateway.alerts.webhook import Webhook

        receivers.append(Webhook(alerts.webhook, alerts.webhook_token))
    if alerts.mqtt:
        from thingwatch.gateway.alerts.mqtt import Mqtt

        receivers.append(Mqtt(alerts.mqtt))
    return receivers


class DeliveryWorker:
    """An alert is confirmed after it is sent, so a crash in between repeats it."""

    def __init__(self, database: Database, receiver: Receiver) -> None:
        self.cursor = OutboxCursor(database, receiver.name)
        self.news = threading.Event()
        self._receiver = receiver
        self._closing = threading.Event()
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pause = FIRST_RETRY
        while True:
            self.news.clear()
            is_last_try = self._closing.is_set()
            is_done = self._try()
            if is_last_try:
                return
            if is_done:
                pause = FIRST_RETRY
                self.news.wait()
            else:
                self._closing.wait(pause)
                pause = min(2 * pause, LONGEST_RETRY)

    def _try(self) -> bool:
        name = self._receiver.name
        try:
            while waiting := self.cursor.waiting():
                self._deliver(waiting)
        except StateError:
            return False  # the watch meets it too, and says so
        except Exception as error:  # whatever a receiver raises, its courier must live on
            if self._failure is None:
                log.warning("%s: %s; its alerts wait, and are tried again", name, cause_of(error))
            if self._failure != (cause := cause_of(error)):
                self._failure = cause
                with suppress(StateError):
                    self.cursor.fail(cause)
            return False
        if self._failure:
            self._failure = None
            log.info("%s takes alerts again", name)
        return True

    def _deliver(self, waiting: list[tuple[int, Alert]]) -> None:
        """A refused alert is given up only once a later one shows that the receiver works."""
        refused: list[tuple[Alert, RefusedError]] = []
        for number, alert in waiting:
            try:
                self._receiver.send(alert)
            except RefusedError as error:
                refused.append((alert, error))
                continue
            self.cursor.confirm(number)
            for lost, cause in refused:
                message = "%s refuses an alert of incident %s, which is passed over: %s"
                log.warning(message, self._receiver.name, lost.incident, cause)
            refused.clear()
        if refused:
            raise refused[0][1]

    def wind_down(self) -> None:
        self._closing.set()
        self.news.set()

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))


def dismiss(workers: list[DeliveryWorker]) -> list[str]:
    """Give each a last chance, and name those that still have alerts to deliver."""
    deadline = time.monotonic() + LAST_CHANCE
    for worker in workers:
        worker.wind_down()
    for worker in workers:
        worker.join(deadline)
    return [worker.cursor.name for worker in workers if worker.cursor.waiting()]
