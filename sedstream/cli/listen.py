import logging
import sys
from contextlib import ExitStack
from functools import partial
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
@click.option("--web", is_flag=True, help="Serve the dashboard at http://127.0.0.1:5580/.")
@click.option(
    "--web-bind", metavar="HOST:PORT", help="Serve it here. Beyond loopback, set SEDSTREAM_WEB_TOKEN."
)
@click.option("--clips", metavar="FOLDER", help="Keep the audio around each event here. This records people.")
@click.option("--mqtt", metavar="URL", help="Give Home Assistant sensors through mqtt[s]://[USER@]HOST.")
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
    from sedstream.cli.attach import attach_extras, attach_stdout
    from sedstream.daemon.announcer import Listeners
    from sedstream.daemon.loop import Loop
    from sedstream.daemon.settings import parse_sources, read_settings

    if demo:
        log.info("demo: a synthetic doorbell, smoke alarm and siren, made by code and not played aloud")
    given["sources"] = parse_sources(("demo:",) * demo + sources)
    if given.pop("web") and not given["web_bind"]:
        given["web_bind"] = "127.0.0.1:5580"
    for option, table, key in (
        ("web_bind", "web", "bind"),
        ("clips", "clips", "folder"),
        ("mqtt", "mqtt", "url"),
    ):
        given[table] = (value := given.pop(option)) and {key: value}
    chosen = {key: value for key, value in given.items() if value or type(value) is int}
    listeners = Listeners()
    loop = Loop(lambda: read_settings(config, chosen), listeners)
    with ExitStack() as outputs:
        attach_stdout(listeners, outputs, as_json, lambda: loop.stopped)
        loop.run(partial(attach_extras, listeners, outputs))
    sys.exit(1 if loop.failed and not loop.stopped else 0)
