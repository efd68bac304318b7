"""A tick: whatever audio is waiting goes through the engine, all sources in one batch."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from sedstream.audio.conditioner import Samples
from sedstream.daemon.announcer import Announcer
from sedstream.daemon.reader import Break, Chunk
from sedstream.daemon.station import Station
from sedstream.engine.backends import Floats
from sedstream.engine.streams import Engine
from sedstream.messages import topic

log = logging.getLogger(__name__)

MAX_LAG_S = 2.0  # live audio that has waited longer is dropped: a late alarm is no alarm
NO_SAMPLES = np.empty(0, np.float32)


class Ticker:
    def __init__(self, engine: Engine, announcer: Announcer) -> None:
        self.engine, self.announcer = engine, announcer

    def tick(self, stations: Iterable[Station]) -> None:
        """Stations with as many steps waiting share a call. One that is behind takes several steps."""
        batches: dict[int, dict[Station, Samples]] = defaultdict(dict)
        for station in stations:
            if (steps := self._gather(station)) is not None:
                batches[len(steps)][station] = steps
        for _, batch in sorted(batches.items()):
            self._step(batch)

    def cut(self, station: Station, rest: Samples = NO_SAMPLES) -> None:
        """End a station's stream. Its open events close, and its next audio meets a fresh state."""
        if station.streaming:
            station.streaming = False
            self.announcer.events(
                [(station, event) for _, event in self.engine.finish(station.slot, rest).events]
            )

    def _gather(self, station: Station) -> Samples | None:
        """The consecutive steps at the front of a station's queue, after any break that precedes them."""
        model, waiting, now = self.engine.architecture, station.waiting, time.monotonic()
        pieces: list[Samples] = []
        count = 0
        while waiting and count < self.engine.max_steps:
            item = waiting[0]
            usable = isinstance(item, Chunk) and (item.rate_hz, item.steps.shape[1]) == (
                model.rate_hz,
                model.step,
            )
            if pieces and not usable:
                break
            waiting.popleft()
            station.reader.room.release()
            if isinstance(item, Break):
                self._take_break(station, item)
            elif not usable or (not pieces and station.reader.live and now - item.arrived > MAX_LAG_S):
                self._drop(station, item)
            else:
                if not station.streaming:
                    station.streaming, station.detail = True, ""
                    station.origin_s = station.position_s = item.start_s
                self.engine.start(station.slot, station.origin_s, item.lag_s)
                station.epoch, station.arrived = item.epoch, item.arrived
                pieces.append(item.steps)
                count += len(item.steps)
        return np.concatenate(pieces) if pieces else None

    def _take_break(self, station: Station, item: Break) -> None:
        self.cut(station, item.rest)
        station.ended = item.final
        if item.failed:
            log.error("%s: %s", station.name, item.reason)
        if item.final or item.reason != station.detail:
            station.detail = item.reason
            self.announcer.status(station)

    def _drop(self, station: Station, chunk: Chunk) -> None:
        if not station.dropped_s:
            log.warning("%s: cannot keep up, and is dropping audio; its status counts how much", station.name)
        self.cut(station)
        station.dropped_s += chunk.steps.size / chunk.rate_hz

    def _step(self, batch: dict[Station, Samples]) -> None:
        by_slot = {station.slot: station for station in batch}
        began = time.monotonic()
        tick = self.engine.step(np.array(list(by_slot)), np.stack(list(batch.values())))
        step_s = time.monotonic() - began
        if tick.events:
            self.announcer.events([(by_slot[slot], event) for slot, event in tick.events])
        self._share_frames(list(batch), tick.scores)
        now = time.monotonic()
        for station, steps in batch.items():
            for listener in self.announcer.listeners.audio:
                listener(station.name, station.position_s, self.engine.architecture.rate_hz, steps.ravel())
            station.hear(steps, steps.size / self.engine.architecture.rate_hz)
            station.lag_s, station.step_s = now - station.arrived, step_s
            if station.health(now) != station.reported:
                self.announcer.status(station)

    def _share_frames(self, stations: list[Station], scores: Floats) -> None:
        announcer, model, labels = self.announcer, self.engine.architecture, self.engine.labels
        for listener in announcer.listeners.scores:
            for station, frames in zip(stations, scores, strict=True):
                listener(station.name, labels, frames)
        if not announcer.publisher.frames_wanted:
            return
        features = None
        for row, station in enumerate(stations):
            if announcer.publisher.wants(topic("scores", station.name)):
                start_s = station.position_s - model.lookahead * model.hop_s
                announcer.frames(station, labels, scores[row], start_s, model.hop_s)
            if announcer.publisher.wants(topic("features", station.name)):
                features = self.engine.backend.features() if features is None else features
                announcer.frames(
                    station, (), features[row], station.position_s, model.features.hop / model.rate_hz
                )
