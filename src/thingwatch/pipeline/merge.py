"""Reads rotated captures and logs in time order, as one network's traffic."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from thingwatch.core.errors import InputError, cause_of
from thingwatch.core.progress import Progress
from thingwatch.core.summary import Summary
from thingwatch.core.text import counted
from thingwatch.core.verdict import Verdict, unreadable
from thingwatch.flows.meter import Meter
from thingwatch.inputs.forms import Form
from thingwatch.inputs.source import open_source
from thingwatch.inputs.traffic import capture_flows, first_time, last_flows, log_flows
from thingwatch.pipeline.traffic import TrafficJudge, final_verdicts


def judge_merged(judge: TrafficJudge, names: Sequence[str], summary: Summary) -> Iterator[Verdict]:
    """One meter spans the captures, so a flow that crosses from one to the next stays whole."""
    detector, meter, read = judge.detector(), Meter(), []
    with Progress("merging", len(names)) as progress:
        for done, name in enumerate(sorted(names, key=start_of)):
            try:
                with open_source(name) as source:
                    is_capture = source.form == Form.CAPTURE
                    batches = (
                        capture_flows(source, meter, summary)
                        if is_capture
                        else log_flows(source, summary)
                    )
                    for flows in batches:
                        detector.add(flows)
                        progress.update(done + source.position / (source.size or float("inf")))
                read.append(name)
            except (InputError, OSError) as error:
                yield unreadable(name, cause_of(error))
    if read:
        whole = read[0] + (f" and {counted(len(read) - 1, 'more file')}" if read[1:] else "")
        for flows in last_flows(meter, whole, summary):
            detector.add(flows)
        yield from final_verdicts(detector, whole, summary)


def start_of(name: str) -> int:
    """A pipe can be read only once, so it goes first. A bad file is reported when it is read."""
    with suppress(InputError, OSError):
        if os.path.isfile(name):
            with open_source(name) as source:
                return first_time(source)
    return 0
