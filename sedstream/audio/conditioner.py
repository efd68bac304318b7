"""Audio of any rate and channel count to what a model takes: whole steps of one clean channel."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sedstream.architecture import MAX_RATE_HZ, MIN_RATE_HZ
from sedstream.errors import SedstreamError

if TYPE_CHECKING:
    import av

MAX_CHANNELS = 64
MAX_AMPLITUDE = 8.0  # float files may pass full scale, but nothing real passes it by 18 dB

Samples = NDArray[np.float32]


class Block(NamedTuple):
    """Consecutive samples from a source."""

    samples: Samples  # (samples, channels), full scale 1
    rate_hz: int


def full_scale(samples: NDArray[Any]) -> Samples:
    """Floats as they are, and PCM of 8, 16 or 32 bits scaled to a full scale of 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    if samples.dtype.kind not in "iu" or samples.itemsize > 4:
        raise SedstreamError(f"audio of type {samples.dtype} has no known full scale; pass floats or PCM")
    scaled = samples.astype(np.float32) * 2.0 ** (1 - 8 * samples.itemsize)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def resampler_lag_s(from_hz: int, to_hz: int) -> float:
    """How far past an output sample the resampler reads: half of its 32-tap filter, rounded up."""
    return 0.0 if from_hz == to_hz else 18 / min(from_hz, to_hz)


class Downmix:
    """Averages the channels that carry sound, after turning inverted ones the right way up.

    A step's weights come from that step and those before it, so they do not depend on read sizes.
    """

    DEAD = 10 ** (-20 / 10)  # power, relative to the loudest channel
    INVERTED = -0.5  # correlation with the first live channel

    def __init__(self, channels: int) -> None:
        self.covariance = np.zeros((channels, channels))

    def __call__(self, steps: Samples) -> Samples:
        """Map (steps, channels, step) to (steps, step)."""
        if steps.shape[1] == 1 or not len(steps):
            return steps[:, 0]
        centred = steps - steps.mean(axis=2, keepdims=True)
        covariance = self.covariance + (centred @ centred.mT).cumsum(axis=0, dtype=np.float64)
        self.covariance = covariance[-1]
        power = covariance.diagonal(axis1=1, axis2=2)
        live = power >= self.DEAD * power.max(axis=1, keepdims=True)
        lead = np.arange(len(steps)), live.argmax(axis=1)
        inverted = covariance[lead] < self.INVERTED * np.sqrt(power * power[lead][:, None])
        weights = np.where(inverted, -1.0, 1.0) * live / live.sum(axis=1, keepdims=True)
        return (weights.astype(np.float32)[:, None] @ steps)[:, 0]


class Conditioner:
    """Cleans, resamples, cuts into steps and mixes down one stream. The source's format may change."""

    def __init__(self, rate_hz: int, step: int) -> None:
        self.rate_hz, self.step = rate_hz, step
        self.lag_s = 0.0
        self._format = (rate_hz, 1)
        self._resampler: av.AudioResampler | None = None
        self._downmix = Downmix(1)
        self._rest = np.empty((0, 1), np.float32)
        self._held: list[Samples] = []  # not yet resampled
        self._owed = 0.0  # output samples that the input so far is worth, less those given out

    def push(self, block: Block) -> Samples:
        """The (steps, step) that `block` completes."""
        if (block.rate_hz, block.samples.shape[1]) != self._format:
            self._adopt(block.rate_hz, block.samples.shape[1])
        samples = block.samples
        if len(samples) and not np.abs(samples).max() <= MAX_AMPLITUDE:  # NaN fails this too
            samples = np.nan_to_num(samples, posinf=0, neginf=0).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
        self._owed += len(samples) * self.rate_hz / block.rate_hz
        if not self._resampler or not len(samples):
            return self._cut([samples])
        if self._owed < self.step - 1:  # a call of the resampler costs more than a small block's arithmetic
            self._held.append(samples.copy())
            return np.empty((0, self.step), np.float32)
        return self._cut(self._resample_held(samples))

    def flush(self) -> Samples:
        """The samples that are left at the end of the stream, as a flat array."""
        pieces = [self._rest, *self._resample_held(), *self._resample(None)]
        length = sum(map(len, pieces))
        silence = np.zeros((-length % self.step, self._format[1]), np.float32)
        return self._cut([*pieces[1:], silence]).ravel()[:length]

    def _adopt(self, rate_hz: int, channels: int) -> None:
        if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
            raise SedstreamError(f"a rate of {rate_hz} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz")
        if not 1 <= channels <= MAX_CHANNELS:
            raise SedstreamError(
                f"{channels} channels: audio is (samples, channels), with at most {MAX_CHANNELS}"
            )
        self._rest = np.repeat(self.flush()[:, None], channels, axis=1)
        self._owed = len(self._rest)
        self._format, self._downmix = (rate_hz, channels), Downmix(channels)
        self.lag_s = resampler_lag_s(rate_hz, self.rate_hz)
        self._resampler = None
        if rate_hz != self.rate_hz:
            import av  # 60 ms of start-up that audio at the model's rate never needs

            self._resampler = av.AudioResampler(rate=self.rate_hz, threads=1)  # or each keeps a pool

    def _resample_held(self, *more: Samples) -> list[Samples]:
        pieces, self._held = [*self._held, *more], []
        return self._resample(np.concatenate(pieces)) if pieces else []

    def _resample(self, samples: Samples | None) -> list[Samples]:
        if not self._resampler:
            return []
        import av

        rate_hz, channels = self._format
        frame = None
        if samples is not None:
            packed = np.ascontiguousarray(samples).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(packed, format="flt", layout=f"{channels} channels")
            frame.sample_rate = rate_hz
        return [frame_samples(resampled) for resampled in self._resampler.resample(frame)]

    def _cut(self, pieces: list[Samples]) -> Samples:
        samples = np.concatenate([self._rest, *pieces])
        whole = len(samples) - len(samples) % self.step
        self._rest, self._owed = samples[whole:], self._owed - whole
        steps = samples[:whole].reshape(-1, self.step, samples.shape[1])
        return self._downmix(np.ascontiguousarray(steps.mT))


def frame_samples(frame: "av.AudioFrame") -> Samples:
    """A decoded frame as (samples, channels)."""
    samples = full_scale(frame.to_ndarray())
    return samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
