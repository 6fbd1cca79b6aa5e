"""Captures and flow logs to device verdicts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from thingwatch.core.addresses import networks
from thingwatch.core.jit import Records
from thingwatch.core.progress import Progress
from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import DeviceVerdict, Evidence, Status
from thingwatch.models.folder import ModelFolder
from thingwatch.traffic.analyzers.windows.detector import Detector
from thingwatch.traffic.analyzers.windows.models import load_traffic_model
from thingwatch.traffic.analyzers.windows.tracker import MAX_WINDOWS
from thingwatch.traffic.analyzers.windows.verdicts import Charge
from thingwatch.traffic.readers.sources import most_flows, read_flows, unreadable_share

MOSTLY_UNREAD = 0.5


class TrafficJudge:
    def __init__(self, model: ModelFolder, home_net: Iterable[str] = ()) -> None:
        self._model = load_traffic_model(model)
        home = networks(part for cidrs in home_net for part in cidrs.split(","))
        self._home: Records | None = home if len(home) else None

    def accepts(self, source: Source) -> bool:
        return source.file_type.is_traffic

    def detector(self, flows: int = MAX_WINDOWS, live: bool = False) -> Detector:
        return Detector(self._model, self._home, flows, live)

    def judge(self, source: Source, summary: Summary) -> Iterator[DeviceVerdict]:
        detector = self.detector(most_flows(source))
        with Progress(source.name, source.size) as progress:
            for flows in read_flows(source, summary):
                detector.add(flows)
                progress.update(source.position)
        yield from final_verdicts(detector, source.name, summary)


def final_verdicts(
    detector: Detector, name: str, summary: Summary, keep: Callable[[Charge], bool] | None = None
) -> list[DeviceVerdict]:
    """`summary` must count this traffic alone. Where most of it was unreadable, none is clean."""
    verdicts = detector.verdicts(name, summary, keep)
    if (share := unreadable_share(summary)) <= MOSTLY_UNREAD:
        return verdicts
    why = (Evidence(f"{share:.0%} of the input could not be read"),)
    return [
        replace(v, verdict=Status.UNKNOWN, score=None, evidence=why)
        if v.verdict == Status.CLEAN
        else v
        for v in verdicts
    ]
