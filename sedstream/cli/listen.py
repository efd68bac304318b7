import logging
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from sedstream.cli import options

log = logging.getLogger(__name__)


@click.command("listen")
@click.argument("sources", nargs=-1, metavar="[[NAME=]SOURCE]...")
@options.model
@options.device
@options.labels
@options.thresholds
@click.option("--rate", type=int, metavar="HZ", help="The rate of raw PCM.  [default: 16000]")
@click.option("--bind", metavar="ADDRESS", help="Where to publish.  [default: tcp://127.0.0.1:5556]")
@click.option("--node", metavar="NAME", help="This daemon's name in messages.  [default: the host name]")
@click.option("--state-dir", metavar="FOLDER", help="Keep the event journal on disk, here.")
@options.server_keys
@options.insecure
@click.option("--config", type=options.PATH, help="A TOML file of sources and settings; SIGHUP rereads it.")
@options.as_json
@click.option("--demo", is_flag=True, help="Listen to a short synthetic scene.")
def command(sources: tuple[str, ...], config: Path | None, as_json: bool, demo: bool, **given: Any) -> None:
    """Detect sounds as they happen, and publish them over ZeroMQ.

    \b
    SOURCE is one of:
      mic                 the default microphone (and the default source)
      mic:NAME            a microphone from `sedstream devices`; add #2 for its second channel
      rtsp://, http://    a stream's audio track
      FILE                a recording, played in real time
      -, or a named pipe  16-bit mono PCM at --rate
    """
    from sedstream.daemon.announcer import Listeners
    from sedstream.daemon.loop import Loop
    from sedstream.daemon.settings import parse_sources, read_settings
    from sedstream.outputs.lines import Printer, json_line, plain_line

    if demo:
        log.info("demo: a synthetic doorbell, smoke alarm and siren, made by code and not played aloud")
    given["sources"] = parse_sources(("demo:",) * demo + sources)
    chosen = {key: value for key, value in given.items() if value or type(value) is int}
    listeners = Listeners()
    loop = Loop(lambda: read_settings(config, chosen), listeners)
    with ExitStack() as outputs:
        if sys.stdout.isatty() and not as_json:
            from sedstream.outputs.terminal import LiveDisplay

            display = LiveDisplay()
            outputs.callback(display.close)
            listeners.events.append(display.event)
            listeners.statuses.append(display.status)
            listeners.scores.append(display.scores)
        else:
            printer = Printer(json_line if as_json else plain_line)
            outputs.callback(lambda: printer.close(lambda: loop.stopped))
            listeners.events.append(printer)
        loop.run()
    sys.exit(1 if loop.failed and not loop.stopped else 0)
