"""Labelled scenes from clips and backgrounds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from sedstream.audio.alarms import ALARMS
from sedstream.audio.conditioner import Samples
from sedstream_train.data.split import name_key
from sedstream_train.data.store import Sound
from sedstream_train.data.takes import Span, Take, crop_spans, merge_spans
from sedstream_train.settings import Scenes
from sedstream_train.synthesis.activity import find_activity
from sedstream_train.synthesis.distractors import bells, distractor
from sedstream_train.synthesis.effects import noise, vary, wander

MAX_CLIP_S = 6.0  # of one clip in a scene
MADE_UP_OTHER = 0.1  # of the clips of no class, when there are real ones too
MADE_UP_BACKGROUND = 0.2


class Clip(NamedTuple):
    audio: Samples
    spans: list[Span]  # labelled "" in a clip of no class
    rms: float  # while it sounds


def _chances(sounds: list[Sound], collection: str) -> NDArray[np.float64]:
    """A collection's share grows as the square root of its size."""
    origins = [name_key(collection, sound) for sound in sounds]
    sizes = Counter(origins)
    weights = np.array([sizes[origin] ** -0.5 for origin in origins])
    return weights / weights.sum()


class Mixer:
    """Draws classes evenly, varies each clip, and lays the clips over a background."""

    def __init__(self, sounds: list[Sound], rate_hz: int, settings: Scenes, collection: str = "") -> None:
        self.rate_hz, self.settings = rate_hz, settings
        self.backgrounds = [sound for sound in sounds if sound.entry.role == "background"]
        self.clips: dict[str, list[tuple[Sound, list[Span], float]]] = defaultdict(list)
        for sound in sounds:
            if sound.entry.role in ("clip", "other"):
                spans, rms = find_activity(sound.read(), rate_hz, sound.entry.label, settings.bridge_s)
                if rms:
                    self.clips[sound.entry.label].append((sound, spans, rms))
        self.labels = sorted(self.clips.keys() - {""})
        # What is made up in place of a clip, and how often. Each is tried in turn.
        self._makers = {label: [(ALARMS[label], share)] for label, share in settings.synthetic.items()}
        share = MADE_UP_OTHER * settings.distractors if "" in self.clips else 1.0
        self._makers[""] = [(bells, settings.bells), (distractor, share)]
        self._background_chances = _chances(self.backgrounds, collection)
        self._chances = {
            label: _chances([clip[0] for clip in clips], collection) for label, clips in self.clips.items()
        }

    def scene(self, rng: Generator, samples: int) -> Take:
        settings = self.settings
        audio = self._background(rng, samples)
        spans: list[Span] = []
        for start, clip in self._scatter(rng, samples) if settings.events else self._chain(rng, samples):
            low_db, high_db = settings.snr_db
            snr_db = (
                rng.choice(np.arange(low_db, high_db + 1e-6, settings.snr_step_db))
                if settings.snr_step_db
                else rng.uniform(low_db, high_db)
            )
            heard = clip.audio[: samples - start]
            audio[start : start + len(heard)] += heard * float(10 ** (snr_db / 20) / clip.rms)
            spans += crop_spans(clip.spans, -start / self.rate_hz, (samples - start) / self.rate_hz)
        gain = 10 ** (rng.uniform(*settings.level_dbfs) / 20)
        # Some microphones clip.
        ceiling = 3.0 if self.settings.distractors and rng.random() < 0.1 else rng.uniform(0.3, 1)
        audio *= min(gain, ceiling / (float(np.abs(audio).max()) + 1e-9))
        return Take(audio.clip(-1, 1), merge_spans(span for span in spans if span.label))

    def _chain(self, rng: Generator, samples: int) -> Iterator[tuple[int, Clip]]:
        """Clips one after another, with pauses and overlaps."""
        settings = self.settings
        if not self.labels or rng.random() < settings.empty:
            return
        start = max(0, round(rng.uniform(-0.3, 2 * settings.pause_s) * self.rate_hz))
        while start < samples - self.rate_hz // 4:
            yield start, (clip := self._varied(rng, self._draw(rng)))
            if rng.random() < settings.overlap:
                start += round(rng.uniform(0.2, 1) * len(clip.audio))
            else:
                start += len(clip.audio) + round(rng.exponential(settings.pause_s) * self.rate_hz)

    def _scatter(self, rng: Generator, samples: int) -> Iterator[tuple[int, Clip]]:
        """The recipe of Matsuyoshi et al.: a fixed number of clips, each anywhere that it fits."""
        for _ in range(self.settings.events or 0):
            clip = self._varied(rng, self._draw(rng))
            yield int(rng.integers(max(1, samples - len(clip.audio)))), clip

    def _background(self, rng: Generator, samples: int) -> Samples:
        """With an RMS of 1, unless it is silence."""
        if rng.random() < self.settings.silent:
            return np.zeros(samples, np.float32)
        if not self.backgrounds or rng.random() < MADE_UP_BACKGROUND * self.settings.distractors:
            return noise(rng, samples)
        sound = self.backgrounds[rng.choice(len(self.backgrounds), p=self._background_chances)]
        start = int(rng.integers(max(1, sound.length - samples)))
        effects = self.settings.backgrounds
        audio = vary(rng, Take(sound.part(start, samples).read(), []), self.rate_hz, effects).audio[:samples]
        audio = np.pad(audio, (0, samples - len(audio)), "symmetric")
        audio = wander(rng, audio, self.rate_hz, effects.wander_db)
        return audio / (audio.std() + 1e-9)

    def _draw(self, rng: Generator) -> Clip:
        """A clip of a random class or of none, cut to lie around its sound."""
        has_other = self.settings.distractors or "" in self.clips
        label = (
            ""
            if has_other and rng.random() < self.settings.other
            else self.labels[rng.integers(len(self.labels))]
        )
        for make, share in self._makers.get(label, ()):
            if rng.random() < share:
                audio = make(rng, self.rate_hz).astype(np.float32)
                spans, rms = find_activity(audio, self.rate_hz, label, self.settings.bridge_s)
                return Clip(audio, spans, rms or 1.0)
        sound, spans, rms = self.clips[label][rng.choice(len(self.clips[label]), p=self._chances[label])]
        length_s = MAX_CLIP_S * (1 if self.settings.events else rng.uniform(0.4, 1))
        first = spans[0] if spans[-1].offset - spans[0].onset <= length_s else spans[rng.integers(len(spans))]
        start_s = max(0.0, first.onset - rng.uniform(0.02, 0.3))
        if first.offset - start_s > length_s and rng.random() < 0.5:
            start_s = rng.uniform(start_s, first.offset - length_s)
        stop_s = min(start_s + length_s, spans[-1].offset + rng.uniform(0.1, 0.5))
        audio = sound.part(round(start_s * self.rate_hz), round((stop_s - start_s) * self.rate_hz)).read()
        fade = np.linspace(0, 1, min(len(audio), self.rate_hz // 200), dtype=np.float32)
        audio[len(audio) - len(fade) :] *= fade[::-1]
        if start_s:  # a clip that starts on its attack keeps it
            audio[: len(fade)] *= fade
        return Clip(audio, crop_spans(spans, start_s, stop_s), rms)

    def _varied(self, rng: Generator, clip: Clip) -> Clip:
        return Clip(*vary(rng, Take(clip.audio, clip.spans), self.rate_hz, self.settings), clip.rms)
