"""Events as lines of text."""

import logging
import queue
import sys
import threading
from collections.abc import Callable
from datetime import datetime

import msgspec

from sedstream.messages import EventMessage

log = logging.getLogger(__name__)

MAX_WAITING = 100_000


def printable(text: str) -> str:
    """A label or a name that cannot drive the terminal or break the line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def json_line(message: EventMessage) -> str:
    return msgspec.json.encode(message).decode()


def plain_line(message: EventMessage) -> str:
    clock = datetime.fromisoformat(message.time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    if message.offset is None:
        when = f"starts at {message.onset:.2f} s, heard in {message.detected - message.onset:.2f} s"
    else:
        when = f"ends   at {message.offset:.2f} s, after {message.offset - message.onset:.2f} s"
    return printable(f"{clock}  {message.source}  {message.label:<12} {when}  ({message.score:.2f})")


class Printer:
    """Prints on a thread, so that a reader that stalls or leaves does not stop detection."""

    def __init__(self, render: Callable[[EventMessage], str]) -> None:
        self._render = render
        self._waiting: queue.Queue[EventMessage | None] = queue.Queue()
        self._skipping = False
        self._thread = threading.Thread(target=self._print, name="printer", daemon=True)
        self._thread.start()

    def event(self, message: EventMessage) -> None:
        full = self._waiting.qsize() >= MAX_WAITING
        if full and not self._skipping:
            log.warning("nothing is reading standard output; events now go to ZeroMQ and the journal only")
        self._skipping = full
        if not full and self._thread.is_alive():
            self._waiting.put(message)

    def close(self, hurried: Callable[[], bool]) -> None:
        """Wait for the reader to take the rest, but only briefly once `hurried`."""
        self._waiting.put(None)
        self._thread.join(0.5)
        while self._thread.is_alive() and not hurried():
            self._thread.join(0.5)

    def _print(self) -> None:
        try:
            # A file of its own: a thread blocked inside sys.stdout would abort the interpreter's exit.
            with open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False) as output:
                while message := self._waiting.get():
                    output.write(self._render(message) + "\n")
        except OSError as error:
            log.warning("cannot print events (%s); they still go to ZeroMQ and the journal", error.strerror)
