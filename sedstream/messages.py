"""The wire format: a topic, then JSON. docs/messages.md is its contract."""

from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec

DEFAULT_ADDRESS = "tcp://127.0.0.1:5556"

Health = Literal["waiting", "ok", "silent", "ended"]


def topic(*parts: str) -> bytes:
    return "".join(f"{quote(part, safe='')}/" for part in parts).encode()


def timestamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class EventMessage(msgspec.Struct, frozen=True, kw_only=True):
    v: int = 1
    type: Literal["onset", "offset"]
    id: str  # shared by an onset and its offset
    node: str
    run: str
    seq: int
    source: str
    label: str
    onset: float
    offset: float | None
    detected: float
    time: str  # of the onset, in UTC
    score: float

    @property
    def topic(self) -> bytes:
        return topic("event", self.label, self.source)


class StatusMessage(msgspec.Struct, frozen=True, kw_only=True):
    v: int = 1
    type: Literal["status"] = "status"
    node: str
    run: str
    seq: int  # of the run's last event, or 0
    uptime_s: float
    source: str
    health: Health
    detail: str  # why it is waiting
    level_dbfs: float | None  # None while no audio arrives
    active: list[str]
    position_s: float
    lag_s: float
    step_s: float
    dropped_s: float
    reconnects: int
    thresholds: dict[str, float]  # of the classes that this source reports

    @property
    def topic(self) -> bytes:
        return topic("status", self.source)


class FramesMessage(msgspec.Struct, frozen=True, kw_only=True):
    v: int = 1
    type: Literal["scores", "features"]
    node: str
    source: str
    start: float  # of the first frame, in seconds of the source's audio
    hop_s: float
    labels: tuple[str, ...]  # of the scores' columns; empty for features
    frames: list[list[float]]

    @property
    def topic(self) -> bytes:
        return topic(self.type, self.source)


class ReplayRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Asks `node` for the events of `run` that follow `after`, or for those sent since a Unix time."""

    node: str
    run: str = ""
    after: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    since: float | None = None


class Replay(msgspec.Struct, frozen=True):
    run: str
    events: list[EventMessage]  # one page, in order
    last: int | None  # the run's last seq; None if the journal does not know the run
    next_run: str | None


Message = EventMessage | StatusMessage | FramesMessage
