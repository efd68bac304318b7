"""Cutting the audio around each event out of what the sources have just heard."""

import logging
import queue
import threading
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from sedstream.audio.conditioner import Samples
from sedstream.messages import EventMessage, StatusMessage
from sedstream.outputs.clips import ClipStore

log = logging.getLogger(__name__)

MARGIN_S = 1.0  # before the onset and after the offset
LONGEST_S = 15.0
HELD_S = LONGEST_S + 10.0  # an onset is announced late, and a step may be long
MAX_UNWRITTEN = 200
PRUNE_S = 60.0


class _Piece(NamedTuple):
    start: int  # in samples of the source
    rate_hz: int
    samples: Samples


def _join(event: EventMessage, pieces: list[_Piece], stop_s: float) -> tuple[Samples, int, int]:
    """A clip, its first sample in the source, and its rate."""
    rate_hz = pieces[-1].rate_hz
    pieces = [piece for piece in pieces if piece.rate_hz == rate_hz]
    first = max(round((event.onset - MARGIN_S) * rate_hz), pieces[0].start)
    clip = np.zeros(
        max(0, min(round(stop_s * rate_hz), pieces[-1].start + len(pieces[-1].samples)) - first),
        np.float32,
    )
    for start, _, samples in pieces:  # a gap in the source stays a gap
        low, high = max(start, first), min(start + len(samples), first + len(clip))
        if high > low:
            clip[low - first : high - first] = samples[low - start : high - start]
    return clip, first, rate_hz


class ClipRecorder:
    """In the loop it only holds on to arrays. A thread cuts, writes and prunes."""

    def __init__(self, store: ClipStore) -> None:
        self._store = store
        self._heard: dict[str, deque[_Piece]] = defaultdict(deque)
        self._due: dict[str, dict[str, tuple[EventMessage, float]]] = defaultdict(dict)  # by source and id
        self._jobs: queue.Queue[tuple[EventMessage, list[_Piece], float] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._write, name="clips", daemon=True)
        self._thread.start()

    def audio(self, source: str, start_s: float, rate_hz: int, samples: Samples) -> None:
        heard = self._heard[source]
        heard.append(_Piece(round(start_s * rate_hz), rate_hz, samples))
        if self._due[source]:
            self._cut(source, start_s + len(samples) / rate_hz)
        while (heard[0].start + len(heard[0].samples)) / heard[0].rate_hz < start_s - HELD_S:
            heard.popleft()

    def event(self, message: EventMessage) -> None:
        due, latest_s = self._due[message.source], message.onset + LONGEST_S - MARGIN_S
        if message.offset is None:
            due[message.id] = message, latest_s
        elif message.id in due:
            due[message.id] = message, min(latest_s, message.offset + MARGIN_S)

    def status(self, message: StatusMessage) -> None:
        if message.health in ("waiting", "ended"):
            self._cut(message.source, np.inf)
            self._heard.pop(message.source, None)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(1.0)

    def _cut(self, source: str, heard_s: float) -> None:
        due = self._due[source]
        for event, stop_s in [job for job in due.values() if job[1] <= heard_s]:
            del due[event.id]
            if self._heard[source] and self._jobs.qsize() < MAX_UNWRITTEN:
                self._jobs.put((event, list(self._heard[source]), stop_s))

    def _write(self) -> None:
        failing = False
        while True:
            try:
                self._store.prune()
                if not (job := self._jobs.get(timeout=PRUNE_S)):
                    return
                self._store.save(job[0], *_join(*job))
                failing = False
            except queue.Empty:
                continue
            except OSError as error:
                if not failing:
                    log.warning("cannot keep clips: %s", error)
                failing = True
