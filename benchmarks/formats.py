"""How many of a clean file's events survive other rates, channels and codecs, with the built-in model.

Agreement is the F1 between the two lists, where events match by class and an onset within 200 ms.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import AUDIO

from sedstream import Detector
from sedstream.audio.files import read_mono
from sedstream.audio.wav import write_wav

FORMS = {
    "44.1 kHz, 24-bit stereo": ("wav", "-ar 44100 -ac 2 -c:a pcm_s24le"),
    "192 kHz float": ("wav", "-ar 192000 -c:a pcm_f32le"),
    "48 kHz flac": ("flac", "-ar 48000"),
    "stereo, one channel dead": ("wav", "-af pan=stereo|c1=c0"),
    "stereo, one channel inverted": ("wav", "-af pan=stereo|c0=c0|c1=-1*c0"),
    "20 dB quieter": ("wav", "-af volume=0.1 -c:a pcm_f32le"),
    "DC offset of 0.1": ("wav", "-af aformat=flt,dcshift=0.1 -c:a pcm_f32le"),
    "mp3, 128 kbit/s": ("mp3", "-ar 44100 -b:a 128k"),
    "m4a, 96 kbit/s": ("m4a", "-ar 44100 -b:a 96k"),
    "ogg Vorbis, quality 3": ("ogg", "-ar 44100 -q:a 3"),
    "8 kHz": ("wav", "-ar 8000"),
}


def agreement(clean, other):
    hits = sum(any(a.label == b.label and abs(a.onset - b.onset) <= 0.2001 for b in other) for a in clean)
    return 2 * hits / (len(clean) + len(other))


if __name__ == "__main__":
    detector, scenes = Detector.load(), sorted((AUDIO / "home/test/scenes").iterdir())[:30]
    with tempfile.TemporaryDirectory() as folder:
        write_wav(
            source := Path(folder, "clean.wav"),
            np.concatenate([p for path in scenes for p in read_mono(path, 16_000, 640)]),
            16_000,
        )
        print(f"{len(clean := detector.detect(source))} events in the clean file")
        for title, (suffix, options) in FORMS.items():
            subprocess.run(
                [
                    "ffmpeg",
                    "-v",
                    "error",
                    "-y",
                    "-i",
                    source,
                    *options.split(),
                    made := Path(folder, f"x.{suffix}"),
                ],
                check=True,
            )
            print(f"{title:32}{agreement(clean, detector.detect(made)):.2f}", flush=True)
