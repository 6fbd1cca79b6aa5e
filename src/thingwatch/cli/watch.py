import signal
import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thingwatch.cli.gateway import Config, HomeNet, Intel, show_messages
from thingwatch.outputs.formats import Format, writer_of

if TYPE_CHECKING:
    from thingwatch.gateway.watch import Watch


class LiveFormat(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


def watch(
    stream: Annotated[
        str | None, typer.Argument(metavar="[-]", help="- reads a capture or log from stdin.")
    ] = None,
    interface: Annotated[str | None, typer.Option(help="Listen on this interface.")] = None,
    bpf: Annotated[
        str | None, typer.Option("--filter", help="With --interface: a filter as for tcpdump.")
    ] = None,
    follow: Annotated[Path | None, typer.Option(help="Follow a Zeek conn.log or EVE log.")] = None,
    netflow: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Collect NetFlow 5 and 9 and IPFIX here."),
    ] = None,
    exporters: Annotated[
        list[str] | None,
        typer.Option(
            "--exporter",
            help="With --netflow: an address or range that may send. Default: this machine.",
        ),
    ] = None,
    state: Annotated[
        Path | None, typer.Option(help="Keep devices, baselines and incidents in this folder.")
    ] = None,
    config: Config = None,
    output_format: Annotated[
        LiveFormat, typer.Option("--format", help="How to print.")
    ] = LiveFormat.TEXT,
    home_net: HomeNet = None,
    intel: Intel = None,
    model: Annotated[Path | None, typer.Option(help="Your own device detector.")] = None,
    baselines: Annotated[
        bool | None,
        typer.Option(help="Learn what is usual for each device. Default: with --state."),
    ] = None,
    learning_hours: Annotated[
        float | None, typer.Option(help="How long a new device is learned. Default: 48.")
    ] = None,
    eve: Annotated[Path | None, typer.Option(help="Append Suricata EVE alerts here.")] = None,
    syslog: Annotated[
        str | None, typer.Option(help="udp://HOST:514, tcp://HOST:514 or /dev/log.")
    ] = None,
    webhook: Annotated[str | None, typer.Option(help="Post alerts to this URL.")] = None,
    mqtt: Annotated[str | None, typer.Option(help="Publish to mqtt://HOST/TOPIC.")] = None,
) -> None:
    """Watch live traffic, learn each device and raise alerts. It only listens.

    On Ctrl-C, SIGTERM or the end of the input it judges the open flows, saves, and exits as
    scan does.
    """
    from thingwatch.gateway.watch import watch as start

    show_messages()
    run = start(
        stream,
        config=config,
        interface=interface,
        filter=bpf,
        follow=follow,
        netflow=netflow,
        exporters=exporters,
        state=state,
        home_net=home_net,
        intel=intel,
        model=model,
        baselines=baselines,
        learning_hours=learning_hours,
        eve=eve,
        syslog=syslog,
        webhook=webhook,
        mqtt=mqtt,
    )

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
        run.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    _print(run, Format(output_format))
    raise typer.Exit(run.summary.exit_code)


def _print(run: "Watch", output_format: Format) -> None:
    from thingwatch.gateway.alerts.words import plain_alert, terminal_text
    from thingwatch.outputs.json_lines import json_line
    from thingwatch.traffic.incidents import Alert

    writer = writer_of(output_format, sys.stdout)
    with closing(iter(run)) as results:
        for result in results:
            if not isinstance(result, Alert):
                writer.write(result)
            elif output_format == Format.TEXT:
                typer.echo(terminal_text(result))
            else:
                typer.echo(json_line(plain_alert(result)), nl=False)
    writer.finish(run.summary)
    sys.stdout.flush()
