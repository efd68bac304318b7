"""The BLSTM of Matsuyoshi et al. (2018), made to stream by latency control.

A step scores `chunk` frames. The forward direction carries its state from step to step. The backward
direction starts afresh in each, from `lookahead` frames beyond the chunk.
"""

import torch
from torch import Tensor, nn

from sedstream.architecture import Blstm
from sedstream.models.conv import extend
from sedstream.models.network import Network


class BlstmNetwork(Network):
    architecture: Blstm

    def __init__(self, architecture: Blstm, classes: int) -> None:
        super().__init__(architecture, classes)
        bands, hidden = architecture.features.bands, architecture.hidden
        inputs = [bands] + [2 * hidden] * (architecture.layers - 1)
        self.forwards = nn.ModuleList(nn.LSTM(size, hidden) for size in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(size, hidden) for size in inputs)
        self.classifier = nn.Linear(2 * hidden, classes)
        self.history_sizes = [self.front_end.history_size, architecture.lookahead * bands]
        self.memory_size = 2 * hidden * architecture.layers
        self.width = (architecture.chunk + architecture.lookahead) * bands

    def encode(self, audio: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each step is a chunk of mel frames and its look-ahead, flattened."""
        chunk, lookahead = self.architecture.chunk, self.architecture.lookahead
        overlap, pending = history.split(self.history_sizes, dim=1)
        features, overlap = self.front_end(audio, overlap)
        newest = features.unflatten(1, (-1, chunk))
        if not lookahead:
            return newest.flatten(2), features, overlap
        seen, pending = extend(features, pending)
        oldest = seen[:, :-lookahead].unflatten(1, (-1, chunk))
        windows = torch.cat([oldest, newest[:, :, -lookahead:]], dim=2)
        return windows.flatten(2), features, torch.cat([overlap, pending], dim=1)

    def recur(self, encoded: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, memory = self.read_window(encoded, memory)
        return self.classifier(hidden).sigmoid().flatten(1), memory

    def read_window(self, encoded: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One encoded step to the last layer's (streams, chunk, 2 * hidden), and the next memory."""
        model = self.architecture
        frames = encoded.unflatten(1, (-1, model.features.bands)).transpose(0, 1)  # time first
        states = [part.contiguous() for part in memory[None].split(model.hidden, dim=2)]
        blank, kept = torch.zeros_like(states[0]), []
        for depth, (forwards, backwards) in enumerate(zip(self.forwards, self.backwards, strict=True)):
            ahead, state = forwards(frames[: model.chunk], (states[2 * depth], states[2 * depth + 1]))
            kept += state
            if model.lookahead and depth + 1 < model.layers:  # the next layer's backward pass reads these
                ahead = torch.cat([ahead, forwards(frames[model.chunk :], state)[0]])
            behind = backwards(frames.flip(0), (blank, blank))[0].flip(0)
            frames = torch.cat([ahead, behind[: ahead.shape[0]]], dim=2)
        return frames.transpose(0, 1), torch.cat(kept, dim=2)[0] if model.carry else torch.zeros_like(memory)
