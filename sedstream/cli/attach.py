"""Attaching the outputs that a daemon's settings ask for. Each is imported only if it is."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import zmq

from sedstream.daemon.announcer import Listeners
from sedstream.daemon.settings import Daemon
from sedstream.outputs.journal import read_history
from sedstream.outputs.lines import Printer, json_line, plain_line
from sedstream.transport import Socket

WEB_HISTORY_S = 7 * 86400


def attach_stdout(listeners: Listeners, stack: ExitStack, as_json: bool, hurried: Callable[[], bool]) -> None:
    if sys.stdout.isatty() and not as_json:
        from sedstream.outputs.terminal import LiveDisplay

        listeners.add(stack.enter_context(closing(LiveDisplay())))
    else:
        listeners.add(printer := Printer(json_line if as_json else plain_line))
        stack.callback(printer.close, hurried)


def attach_extras(
    listeners: Listeners, stack: ExitStack, settings: Daemon, context: zmq.Context[Socket]
) -> None:
    store = None
    if (clips := settings.clips).folder:
        from sedstream.outputs.clips import ClipStore
        from sedstream.outputs.recorder import ClipRecorder

        store = ClipStore(Path(clips.folder), clips.days, clips.mb)
        listeners.add(stack.enter_context(closing(ClipRecorder(store))))
    if (web := settings.web).bind:
        from sedstream.web.server import Dashboard

        dashboard = Dashboard(
            web.bind, web.token or os.environ.get("SEDSTREAM_WEB_TOKEN", ""), context, store
        )
        if settings.state_dir:
            dashboard.board.remember(read_history(Path(settings.state_dir), time.time() - WEB_HISTORY_S))
        listeners.add(dashboard.board)
        dashboard.start()
    if (mqtt := settings.mqtt).url:
        from sedstream.outputs.home_assistant import HomeAssistant

        bridge = HomeAssistant(mqtt.url, settings.node, mqtt.hold_s, mqtt.discovery_prefix, mqtt.ca_file)
        listeners.add(stack.enter_context(closing(bridge)))
