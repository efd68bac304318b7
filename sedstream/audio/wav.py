"""Writing audio."""

import wave
from pathlib import Path

import numpy as np

from sedstream.audio.conditioner import Samples


def write_wav(path: Path, samples: Samples, rate_hz: int) -> None:
    """One channel of 16-bit PCM."""
    with path.open("wb") as file, wave.open(file, "wb") as output:
        output.setparams((1, 2, rate_hz, len(samples), "NONE", ""))
        output.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
