"""The Python API: audio in, events out. No threads and no sockets."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sedstream.audio.conditioner import Block, Conditioner, full_scale
from sedstream.engine.backends import Device, Floats
from sedstream.engine.streams import Engine, Tick, choose_rules
from sedstream.errors import SedstreamError
from sedstream.events import Event, completed
from sedstream.modelfile import Model, load_model

_SLOT = np.zeros(1, np.intp)


class Detector:
    """Detects sound events in one stream at a time.

    >>> detector = Detector.load()
    >>> for event in detector.feed(samples, rate_hz=48_000):
    ...     print(event.type, event.label, event.onset)

    Set `on_scores` to a function to be handed each (frames, classes) of scores as well.
    """

    def __init__(
        self,
        model: Model,
        *,
        device: Device = "auto",
        labels: Collection[str] = (),
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        rules = choose_rules(model.header, labels, thresholds or {})
        self._engine = Engine(model, device)
        self._engine.decoder.set_rules(0, rules)
        self.labels = model.header.labels
        self.rate_hz, self.hop_s = model.header.architecture.rate_hz, model.header.architecture.hop_s
        self.on_scores: Callable[[Floats], object] | None = None
        self._begin()

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] = "default",
        *,
        device: Device = "auto",
        labels: Collection[str] = (),
        thresholds: Mapping[str, float] | None = None,
    ) -> "Detector":
        """Open a model file, or the built-in model. `labels` limits the classes that are reported."""
        return cls(load_model(model), device=device, labels=labels, thresholds=thresholds)

    def feed(self, samples: ArrayLike, *, rate_hz: int) -> list[Event]:
        """The onsets and offsets that these samples settle. Any amount at a time gives the same events.

        `samples` is (samples,) or (samples, channels): floats with a full scale of 1, or integer PCM.
        """
        audio = full_scale(np.asarray(samples))
        if audio.ndim not in (1, 2):
            raise SedstreamError(f"audio is (samples,) or (samples, channels), not {audio.shape}")
        steps = self._conditioner.push(Block(audio[:, None] if audio.ndim == 1 else audio, rate_hz))
        self._engine.start(0, lag_s=self._conditioner.lag_s)
        most = self._engine.max_steps
        return [
            event
            for first in range(0, len(steps), most)
            for event in self._unpack(self._engine.step(_SLOT, steps[None, first : first + most]))
        ]

    def flush(self) -> list[Event]:
        """End the stream: every open event gets its offset, and the next sample is at time 0 again."""
        events = self._unpack(self._engine.finish(0, self._conditioner.flush()))
        self._begin()
        return events

    def detect(self, path: str | os.PathLike[str]) -> list[Event]:
        """The whole events in a file, by onset. This ends any stream that was being fed."""
        from sedstream.audio.files import read_blocks

        def stream() -> Iterator[Event]:
            for block in read_blocks(Path(path)):
                yield from self.feed(block.samples, rate_hz=block.rate_hz)
            yield from self.flush()

        self._abandon()
        try:
            return sorted(completed(stream()), key=lambda event: (event.onset, event.label))
        finally:
            self._abandon()

    def _begin(self) -> None:
        self._conditioner = Conditioner(self.rate_hz, self._engine.architecture.step)
        self._early = self._engine.architecture.lookahead

    def _abandon(self) -> None:
        if self._engine.decoder.clock[0]:
            self._engine.finish(0, np.empty(0, np.float32))
        self._begin()

    def _unpack(self, tick: Tick) -> list[Event]:
        if self.on_scores:
            self.on_scores(tick.scores[0, self._early :])
        self._early = max(0, self._early - tick.scores.shape[1])
        return [event for _, event in tick.events]
