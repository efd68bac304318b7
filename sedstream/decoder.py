"""Frame scores to onsets and offsets.

A *run* is a stretch of frames at or above `release`, with holes shorter than `min_gap_s` bridged.
It becomes an event once `min_duration_s` of it has reached `threshold`, and the onset is dated back
to the start of the run. A *lane* is one class of one stream. The rule is written as running maxima
over time, so no Python loop runs over frames, classes or streams.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from sedstream.config import Seconds, Settings

MAX_BACKDATE_S = 2.0  # beyond min_duration_s; a score that hovered for longer was some other sound
NEVER = -(1 << 40)

Threshold = Annotated[float, Meta(gt=0, le=1)]

# Times count frames. `offset` is -1 at an onset, and `frame` is the one that settled the matter.
DECISION = np.dtype(
    [(name, "i8") for name in ("slot", "label", "onset", "offset", "frame")] + [("score", "f4")]
)
_LANE = np.dtype([(name, "i8") for name in ("start", "last", "sure", "onset")] + [("peak", "f4")])
_RULE = np.dtype([("threshold", "f4"), ("release", "f4"), ("needed", "i8"), ("gap", "i8"), ("lead", "i8")])
_IDLE = np.array((NEVER, NEVER, 0, NEVER, 0.0), _LANE)
_NOTHING = np.empty(0, DECISION)


class Rule(Settings, frozen=True):
    """How one class is decoded."""

    threshold: Threshold = 0.5
    release: Threshold = 0.5  # counts as `threshold` where it is higher than that
    min_duration_s: Seconds = 0.0
    min_gap_s: Seconds = 0.0
    lead_s: Seconds = 0.0  # how long the sound goes on before the score rises; at most `min_gap_s`


MUTED = Rule(threshold=np.inf, release=np.inf)


class Decoder:
    """Decodes `slots` streams, each at its own pace."""

    def __init__(self, rules: Sequence[Rule], hop_s: float, slots: int = 1) -> None:
        self.hop_s = hop_s
        self.rules = np.tile(self._in_frames(rules), (slots, 1))
        self.lanes = np.full(self.rules.shape, _IDLE)
        self.running = np.zeros(self.rules.shape, bool)
        self.clock = np.zeros(slots, np.int64)

    def set_rules(self, slot: int, rules: Sequence[Rule]) -> None:
        """Give a fresh slot rules of its own."""
        self.rules[slot] = self._in_frames(rules)

    def _in_frames(self, rules: Sequence[Rule]) -> NDArray[np.void]:
        rows = []
        for rule in rules:
            needed, gap = (max(1, round(s / self.hop_s)) for s in (rule.min_duration_s, rule.min_gap_s))
            lead = min(gap, round(rule.lead_s / self.hop_s))
            rows.append((rule.threshold, min(rule.release, rule.threshold), needed, gap, lead))
        return np.array(rows, _RULE)

    def step(self, slots: NDArray[np.intp], scores: NDArray[np.float32]) -> NDArray[np.void]:
        """Take (streams, frames, classes) scores, and return DECISIONs in the order they were made."""
        first = self.clock[slots]
        self.clock[slots] += scores.shape[1]
        stirring = scores.max(axis=1) >= self.rules["release"][slots]
        rows, labels = np.nonzero(stirring | self.running[slots])
        if not len(rows):
            return _NOTHING
        frames = first[rows, None] + np.arange(scores.shape[1])
        return self._advance(slots[rows], labels, frames, scores[rows, :, labels])

    def _advance(
        self,
        slots: NDArray[np.intp],
        labels: NDArray[np.intp],
        frame: NDArray[np.int64],
        score: NDArray[np.float32],
    ) -> NDArray[np.void]:
        """Move lanes through `frame` and `score`, both (lanes, frames)."""
        lanes = slots[:, None], labels[:, None]
        before, rule = self.lanes[lanes], self.rules[lanes]
        gap, needed = rule["gap"], rule["needed"]
        heard, high = score >= rule["release"], score >= rule["threshold"]

        last = _running_max(heard, frame, before["last"])
        begins = heard & (frame - np.concatenate([before["last"], last[:, :-1]], axis=1) > gap)
        start = _running_max(begins, frame, before["start"])
        total = before["sure"] + high.cumsum(axis=1)
        sure = total - _running_max(begins, total - high, 0)
        opens = high & (sure == needed)
        closes = (frame - last == gap) & (sure >= needed)
        dated = np.maximum(start - rule["lead"], frame - needed - round(MAX_BACKDATE_S / self.hop_s)).clip(0)
        onset = _running_max(opens, dated, before["onset"])
        lift = 2.0 * begins.cumsum(axis=1)  # each run sits above the last, which restarts the maximum
        peak = _running_max(heard, score + lift, before["peak"]) - lift

        after = before[:, 0]
        for name, values in zip(_LANE.names or (), (start, last, sure, onset, peak), strict=True):
            after[name] = values[:, -1]
        self.lanes[slots, labels] = after
        self.running[slots, labels] = frame[:, -1] - last[:, -1] < gap[:, 0]

        when, lane = np.nonzero((opens | closes).T)
        if not len(lane):
            return _NOTHING
        at = lane, when
        offset = np.where(closes[at], last[at] + 1, -1)
        return _decisions(slots[lane], labels[lane], onset[at], offset, frame[at], peak[at])

    def close(self, slot: int) -> NDArray[np.void]:
        """End a stream: give its open events their offsets, and make the slot fresh."""
        (labels,) = np.nonzero(self.running[slot] & (self.lanes[slot]["sure"] >= self.rules[slot]["needed"]))
        lanes, frame = self.lanes[slot, labels], self.clock[slot] - 1
        self.lanes[slot], self.running[slot], self.clock[slot] = _IDLE, False, 0
        return _decisions(slot, labels, lanes["onset"], lanes["last"] + 1, frame, lanes["peak"])


def _running_max(
    where: NDArray[np.bool_], values: NDArray[np.number], carried: NDArray[Any] | int
) -> NDArray[Any]:
    return np.maximum.accumulate(np.where(where, np.maximum(values, carried), carried), axis=1)


def _decisions(*columns: NDArray[np.number] | int) -> NDArray[np.void]:
    decisions = np.empty(np.broadcast(*columns).size, DECISION)
    for name, values in zip(DECISION.names or (), columns, strict=True):
        decisions[name] = values
    return decisions
