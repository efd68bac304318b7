"""Distillation: a head that only training uses learns what YAMNet hears in the same audio."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import nn

from sedstream.architecture import Architecture
from sedstream.audio.conditioner import Samples
from sedstream.errors import SedstreamError

RATE_HZ, WINDOW, CLASSES = 16_000, 15_600, 521


def imitator(width: int) -> nn.Module:
    """From an encoded frame to the logits of the teacher's classes."""
    classifier = nn.Linear(256, CLASSES)
    nn.init.constant_(classifier.bias, -6.0)
    return nn.Sequential(OrderedDict(hidden=nn.Linear(width, 256), relu=nn.ReLU(), classifier=classifier))


class Teacher:
    """YAMNet's published TFLite file, run on windows that end where some of our frames do."""

    def __init__(self, path: Path, architecture: Architecture, frames: int, every_s: float) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter

            self._network = Interpreter(str(path), num_threads=1)
        except (ImportError, ValueError) as error:
            raise SedstreamError(f"teacher.model needs ai-edge-litert and YAMNet's file: {error}") from error
        self._network.allocate_tensors()
        self._input = self._network.get_input_details()[0]["index"]
        self._output = self._network.get_output_details()[0]["index"]
        self._hop = architecture.hop
        first = -(-WINDOW // self._hop) - 1
        self.frames = list(range(frames - 1, first - 1, -max(1, round(every_s / architecture.hop_s))))
        if architecture.rate_hz != RATE_HZ or architecture.step_frames > 1 or not self.frames:
            raise SedstreamError("a teacher needs a CRNN at 16000 Hz, and sequences of a second or more")

    def __call__(self, audio: Samples) -> NDArray[np.float32]:
        """Map (rows, samples) to (rows, len(self.frames), CLASSES) scores."""
        scores = np.empty((len(audio), len(self.frames), CLASSES), np.float32)
        for row, column in np.ndindex(scores.shape[:2]):
            window = audio[row, : (self.frames[column] + 1) * self._hop][-WINDOW:]
            gain = min(0.5 / (np.abs(window).max() + 1e-9), 100.0)  # it calls quiet sounds silence
            self._network.set_tensor(self._input, window * np.float32(gain))
            self._network.invoke()
            scores[row, column] = self._network.get_tensor(self._output)[0]
        return scores
