"""The live display: each source's level and scores, under a scrolling list of events."""

import queue
import threading

import numpy as np
from numpy.typing import NDArray
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from sedstream.messages import EventMessage, StatusMessage
from sedstream.outputs.lines import plain_line, printable

REFRESH_S = 0.2
BAR = 24
FADE = 0.7  # of a bar between refreshes, so that a short sound can be read
HEALTH_STYLES = {"ok": "green", "waiting": "yellow", "silent": "red", "ended": "dim"}


def _bar(share: float, style: str, mark: float | None = None) -> Text:
    filled = round(BAR * min(max(share, 0), 1))
    cells = [("━", style)] * filled + [("─", "bright_black")] * (BAR - filled)
    if mark is not None:
        cells[min(round(BAR * mark), BAR - 1)] = ("┃", "bold")
    return Text.assemble(*cells)


class LiveDisplay:
    """Draws on a thread of its own; the daemon's loop only leaves the latest values here."""

    def __init__(self) -> None:
        self._statuses: dict[str, StatusMessage] = {}
        self._scores: dict[str, tuple[tuple[str, ...], NDArray[np.float32]]] = {}
        self._events: queue.SimpleQueue[EventMessage] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._draw, name="display", daemon=True)
        self._thread.start()

    def event(self, message: EventMessage) -> None:
        self._events.put(message)

    def status(self, message: StatusMessage) -> None:
        self._statuses[message.source] = message

    def scores(self, source: str, labels: tuple[str, ...], scores: NDArray[np.float32]) -> None:
        known, shown = self._scores.get(source, ((), scores[0]))
        self._scores[source] = labels, np.maximum(scores.max(axis=0), shown if known == labels else 0)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(0.5)

    def _draw(self) -> None:
        with Live(console=Console(highlight=False), auto_refresh=False, transient=True) as live:
            closing = False
            while not closing:
                closing = self._closing.wait(REFRESH_S)
                while not self._events.empty():
                    message = self._events.get()
                    live.console.print(
                        Text(plain_line(message), "bold" if message.type == "onset" else "dim")
                    )
                statuses = list(self._statuses.values())
                rows = max(0, min(5, (live.console.height - 4) // max(1, len(statuses)) - 2))
                live.update(Group(*(self._panel(status, rows) for status in statuses)), refresh=True)

    def _panel(self, status: StatusMessage, rows: int) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(min_width=14)
        level = status.level_dbfs
        state = Text(status.health, HEALTH_STYLES[status.health])
        state.append(f"  {printable(status.detail)}" if level is None else f"  {level:.0f} dBFS", "default")
        table.add_row(
            Text(printable(status.source), "bold"),
            _bar(1 + (-80 if level is None else level) / 80, "blue"),
            state,
        )
        labels, scores = self._scores.get(status.source, ((), np.zeros(0, np.float32)))
        heard = [
            (score, label)
            for label, score in zip(labels, scores.tolist(), strict=True)
            if label in status.thresholds
        ]
        for score, label in sorted(heard, key=lambda pair: -round(pair[0], 2))[:rows]:
            style = "bold green" if label in status.active else "cyan"
            table.add_row(
                Text(f"  {printable(label)}"), _bar(score, style, status.thresholds[label]), f"{score:.2f}"
            )
        scores *= FADE
        return Group("", table) if rows else table
