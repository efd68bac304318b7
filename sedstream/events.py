"""What a detector reports."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec


class Event(msgspec.Struct, frozen=True):
    """The start of a sound (`offset` is None) or its end. Times are seconds of the source's audio."""

    label: str
    onset: float
    offset: float | None
    detected: float  # the end of the last sample that this decision needed
    score: float  # the peak so far

    @property
    def type(self) -> Literal["onset", "offset"]:
        return "onset" if self.offset is None else "offset"


def completed(events: Iterable[Event]) -> Iterator[Event]:
    """One event a sound: its offset and peak score, with the time at which its onset was announced."""
    announced: dict[str, float] = {}
    for event in events:
        if event.offset is None:
            announced[event.label] = event.detected
        else:
            yield msgspec.structs.replace(event, detected=announced.pop(event.label))
