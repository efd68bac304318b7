"""A back end and the decoder together: audio in, scores and dated events out."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sedstream.decoder import MUTED, Decoder, Rule
from sedstream.engine.backends import Device, Floats, Slots, open_backend
from sedstream.errors import SedstreamError
from sedstream.events import Event
from sedstream.modelfile import Header, Model

MAX_FRAMES = 128  # of one stream in one call; more falls out of the cache


class Tick(NamedTuple):
    scores: Floats  # (streams, frames, classes), late by the model's look-ahead
    events: list[tuple[int, Event]]  # each with its slot


def choose_rules(header: Header, labels: Collection[str], thresholds: Mapping[str, float]) -> list[Rule]:
    """The model's rules, with other `thresholds`, and muted outside `labels` if any are given."""
    if unknown := sorted({*labels, *thresholds} - {*header.labels}):
        raise SedstreamError(f"the model has no class {unknown[0]!r}; it has {', '.join(header.labels)}")
    if not all(0 < threshold <= 1 for threshold in thresholds.values()):
        raise SedstreamError("a threshold must be above 0 and at most 1")
    return [
        replace(rule, threshold=thresholds.get(label, rule.threshold))
        if label in (labels or [label])
        else MUTED
        for label, rule in zip(header.labels, header.rules, strict=True)
    ]


class Engine:
    """Each of `slots` streams starts, steps and finishes at its own pace."""

    def __init__(self, model: Model, device: Device = "auto", slots: int = 1) -> None:
        self.labels, self.architecture = model.header.labels, model.header.architecture
        self.max_steps = max(1, MAX_FRAMES // self.architecture.step_frames)
        self.backend = open_backend(model, device, slots)
        self.decoder = Decoder(model.header.rules, self.architecture.hop_s, slots)
        self._origin_s, self._lag_s = [0.0] * slots, [0.0] * slots

    def start(self, slot: int, origin_s: float = 0.0, lag_s: float = 0.0) -> None:
        """Say when a slot's first sample falls, and how far its resampler reads ahead."""
        self._origin_s[slot], self._lag_s[slot] = origin_s, lag_s

    def step(self, slots: Slots, audio: Floats) -> Tick:
        """Take (streams, steps, step) samples."""
        return self._decode(slots, self.backend.step(slots, audio), np.inf)

    def finish(self, slot: int, rest: Floats) -> Tick:
        """Score the tail of a stream, close its open events and make the slot fresh."""
        model, slots = self.architecture, np.array([slot])
        end_s = self._origin_s[slot] + (int(self.decoder.clock[slot]) + len(rest) / model.hop) * model.hop_s
        tick = Tick(np.zeros((1, 0, len(self.labels)), np.float32), [])
        if frames := round(len(rest) / model.hop) + model.lookahead:
            samples = -(-frames // model.step_frames) * model.step
            padded = np.pad(rest, (0, samples))[:samples].reshape(1, -1, model.step)
            tick = self._decode(slots, self.backend.step(slots, padded)[:, :frames], end_s)
        tick.events.extend(self._events(self.decoder.close(slot), end_s))
        self.backend.reset(slot)
        self.start(slot)
        return tick

    def _decode(self, slots: Slots, scores: Floats, end_s: float) -> Tick:
        if lookahead := self.architecture.lookahead:  # a stream's first scores are of times before it
            early = self.decoder.clock[slots, None] + np.arange(scores.shape[1]) < lookahead
            scores = np.where(early[:, :, None], 0, scores)
        return Tick(scores, self._events(self.decoder.step(slots, scores), end_s))

    def _events(self, decisions: NDArray[np.void], end_s: float) -> list[tuple[int, Event]]:
        def time_s(slot: int, frame: int, lag_s: float = 0.0) -> float:
            return round(
                min(self._origin_s[slot] + max(frame, 0) * self.architecture.hop_s + lag_s, end_s), 6
            )

        lookahead, chunk = self.architecture.lookahead, self.architecture.step_frames
        return [
            (
                slot,
                Event(
                    label=self.labels[label],
                    onset=time_s(slot, onset - lookahead),
                    offset=None if offset < 0 else time_s(slot, offset - lookahead),
                    detected=time_s(slot, (frame // chunk + 1) * chunk, self._lag_s[slot]),
                    score=round(score, 3),
                ),
            )
            for slot, label, onset, offset, frame, score in decisions.tolist()
        ]
