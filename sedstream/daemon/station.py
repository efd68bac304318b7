"""What the daemon's loop knows about one source."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sedstream.audio.conditioner import Samples
from sedstream.daemon.reader import Break, Chunk, Reader
from sedstream.messages import EventMessage, Health

SILENT_S = 3.0  # of samples that never change: a real microphone always hisses
STALLED_S = 3.0
FLOOR_DBFS = -120.0


@dataclass(eq=False)
class Station:
    name: str
    reader: Reader
    slot: int = 0
    thresholds: dict[str, float] = field(default_factory=dict)
    waiting: deque[Chunk | Break] = field(default_factory=deque)
    open: dict[str, EventMessage] = field(default_factory=dict)  # onsets, by label
    streaming: bool = False  # whether its slot holds a stream
    ended: bool = False
    detail: str = "connecting"
    position_s: float = 0.0
    origin_s: float = 0.0  # where the slot's stream began
    epoch: float = 0.0
    arrived: float = -math.inf  # of the last chunk scored
    lag_s: float = 0.0
    step_s: float = 0.0
    dropped_s: float = 0.0
    reported: Health | None = None
    level_dbfs: float = FLOOR_DBFS
    _still_s: float = 0.0
    _heard: list[Samples] = field(default_factory=list)

    def hear(self, steps: Samples, seconds: float) -> None:
        self.position_s += seconds
        self._still_s = self._still_s + seconds if steps.min() == steps.max() else 0.0
        self._heard = [*self._heard[-24:], steps[-1]]

    def measure_level(self) -> None:
        """The RMS of what was heard since the last call, or of its latest part."""
        if self._heard:
            self.level_dbfs = round(
                max(FLOOR_DBFS, 20 * math.log10(np.concatenate(self._heard).std() + 1e-9)), 1
            )
            self._heard = []

    def health(self, now: float) -> Health:
        if self.ended:
            return "ended"
        if self.detail or now - self.arrived > STALLED_S + self.reader.model.step / self.reader.model.rate_hz:
            return "waiting"
        return "silent" if self._still_s >= SILENT_S else "ok"
