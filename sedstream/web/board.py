"""What the web port knows: each source's latest status, counts, and recent events."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from sedstream.messages import EventMessage, StatusMessage

EVENTS_A_CLASS = 500  # for each source, so that a talkative class does not push out a rare one
STALE_S = 5.0

_GAUGES = {
    "lag_seconds": ("lag_s", "gauge", "From the arrival of audio to its scores."),
    "step_seconds": ("step_s", "gauge", "The latest call of the model and decoder."),
    "level_dbfs": ("level_dbfs", "gauge", "RMS level."),
    "dropped_seconds_total": ("dropped_s", "counter", "Audio dropped because the daemon fell behind."),
    "reconnects_total": ("reconnects", "counter", "Times that the source came back."),
}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


class Board:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._statuses: dict[str, tuple[float, StatusMessage]] = {}
        self._events: dict[tuple[str, str], dict[str, EventMessage]] = defaultdict(dict)
        self._counts = Counter[tuple[str, str]]()

    def status(self, message: StatusMessage) -> None:
        self._statuses[message.source] = time.monotonic(), message

    def event(self, message: EventMessage) -> None:
        self.remember([message])
        self._counts[message.source, message.label] += message.type == "onset"

    def remember(self, messages: Iterable[EventMessage]) -> None:
        for message in messages:
            with self._lock:
                kept = self._events[message.source, message.label]
                kept[message.id] = message
                if len(kept) > EVENTS_A_CLASS:
                    del kept[next(iter(kept))]

    def history(self, source: str, label: str, most: int) -> list[EventMessage]:
        """The newest first. An empty `source` or `label` is any."""
        with self._lock:
            groups = [
                list(kept.values())[-most:]
                for key, kept in self._events.items()
                if source in ("", key[0]) and label in ("", key[1])
            ]
        return sorted(
            (event for group in groups for event in group), key=lambda event: event.time, reverse=True
        )[:most]

    def health(self) -> dict[str, str]:
        """Of each source. One that a reload removed stops counting; any other that goes quiet is stalled."""
        now = time.monotonic()
        return {
            name: status.health if now - at < STALE_S else "stalled"
            for name, (at, status) in self._statuses.copy().items()
            if now - at < STALE_S or status.health != "ended"
        }

    def metrics(self) -> str:
        """Prometheus's text format."""
        health, counts = self.health(), self._counts.copy()
        statuses = {f"source={_quoted(name)}": self._statuses[name][1] for name in health}
        families = [
            (name, kind, text, [(tags, getattr(status, field)) for tags, status in statuses.items()])
            for name, (field, kind, text) in _GAUGES.items()
        ]
        events = [
            (f"{tags},label={_quoted(label)}", counts[status.source, label])
            for tags, status in statuses.items()
            for label in status.thresholds
        ]
        hearing = [(tags, int(health[status.source] == "ok")) for tags, status in statuses.items()]
        families += [
            ("events_total", "counter", "Onsets.", events),
            ("source_up", "gauge", "Whether sound is arriving.", hearing),
        ]
        lines = []
        for name, kind, text, samples in families:
            lines += [f"# HELP sedstream_{name} {text}", f"# TYPE sedstream_{name} {kind}"]
            lines += [f"sedstream_{name}{{{tags}}} {value}" for tags, value in samples if value is not None]
        return "\n".join(lines) + "\n"
