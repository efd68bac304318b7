"""The form that every network has: `(audio, state) -> (output, state)`, in two halves."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sedstream.architecture import Architecture
from sedstream.models.frontend import FrontEnd


class State(NamedTuple):
    """All that a stream remembers, one row a stream. A fresh stream is all zeros."""

    history: Tensor  # of `encode`: window overlap and past frames
    memory: Tensor  # of `recur`: the recurrent state, then any prediction that is fed back


class Output(NamedTuple):
    scores: Tensor  # (streams, frames, classes)
    features: Tensor  # (streams, mel frames, bands), for display


class Network(nn.Module, ABC):
    architecture: Architecture
    front_end: FrontEnd
    classifier: nn.Linear
    history_sizes: list[int]
    memory_size: int
    width: int  # of one encoded step

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture, self.classes = architecture, classes
        self.front_end = FrontEnd(architecture.features)

    @abstractmethod
    def encode(self, audio: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Any number of steps of samples to (streams, steps, width), features and the next history."""

    @abstractmethod
    def recur(self, encoded: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One encoded step to (streams, frames of a step * classes) scores, and the next memory."""

    def fresh_state(self, streams: int) -> State:
        zeros = self.classifier.weight.new_zeros
        return State(zeros(streams, sum(self.history_sizes)), zeros(streams, self.memory_size))

    def forward(self, audio: Tensor, state: State) -> tuple[Output, State]:
        """Score (streams, steps * step) samples, and return the next state."""
        encoded, features, history = self.encode(audio, state.history)
        memory, scores = state.memory, []
        for step in encoded.unbind(1):
            step_scores, memory = self.recur(step, memory)
            scores.append(step_scores)
        frames = torch.cat(scores, dim=1).unflatten(1, (-1, self.classes))
        return Output(frames, features), State(history, memory)
