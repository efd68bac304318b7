"""Tying a source's count of samples to the time of day."""

import math
import time

WINDOW_S = 10.0


class SourceClock:
    """Knows when a source's sample 0 was heard, as the sound card's own clock would have it now.

    Audio arrives late by a varying amount and never early, so the least `arrival - position` of the
    last 10 to 20 s is the best estimate. Forgetting older ones follows a card that drifts. It counts
    in monotonic time, and reads the wall clock afresh each time, so it follows a clock that steps.
    """

    def __init__(self) -> None:
        self._older = self._recent = math.inf
        self._turned = -math.inf

    @property
    def epoch(self) -> float:
        return min(self._older, self._recent)

    def observe(self, position_s: float, arrived: float) -> None:
        if (age_s := arrived - self._turned) > WINDOW_S:
            self._older = self._recent if age_s < 2 * WINDOW_S else math.inf
            self._recent, self._turned = math.inf, arrived
        self._recent = min(self._recent, arrived - position_s)


def unix_time(monotonic: float) -> float:
    return time.time() - time.monotonic() + monotonic
