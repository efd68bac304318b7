"""The reference back end: the network, run by plain torch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sedstream.errors import SedstreamError
from sedstream.modelfile import MAX_BYTES, MAX_STATE_FLOATS, Model
from sedstream.models import build_network
from sedstream.models.network import Network, Output, State


def load_network(model: Model) -> Network:
    header = model.header
    with torch.device("meta"):  # weigh it before making it
        outline = build_network(header.architecture, len(header.labels))
    needed = {name: tuple(w.shape) for name, w in outline.state_dict().items() if w.is_floating_point()}
    if needed != {name: at.shape for name, at in header.weights.items()}:
        raise SedstreamError(f"{model.name}: the weights do not fit the architecture")
    size = sum(weight.nbytes for weight in outline.state_dict().values())
    if size > MAX_BYTES["step.onnx"] or sum(outline.history_sizes) > MAX_STATE_FLOATS:
        raise SedstreamError(f"{model.name}: the network is over the size limit")
    network = build_network(header.architecture, len(header.labels))
    network.load_state_dict(
        {name: torch.tensor(array) for name, array in model.weights().items()}, strict=False
    )
    return network.eval()


def step_slots(network: Network, states: State, slots: Tensor, fresh: Tensor, audio: Tensor) -> Output:
    """Step some rows of `states` in place. A fresh row is selected away, so no NaN survives a reset."""
    state = State(*(torch.where(fresh[:, None], 0, part[slots]) for part in states))
    output, state = network(audio, state)
    for part, rows in zip(states, state, strict=True):
        part.index_copy_(0, slots, rows)
    return output


class EagerBackend:
    def __init__(self, model: Model, slots: int, device: str = "cpu") -> None:
        self._network, self._device = load_network(model).to(device), device
        self._states = self._network.fresh_state(slots)
        self._fresh = np.zeros(slots, bool)

    @torch.no_grad()
    def step(self, slots: NDArray[np.intp], audio: NDArray[np.float32]) -> NDArray[np.float32]:
        arrays = slots, self._fresh[slots], audio.reshape(len(audio), -1)
        self._fresh[slots] = False
        tensors = (torch.tensor(array, device=self._device) for array in arrays)
        self._output = step_slots(self._network, self._states, *tensors)
        return self._output.scores.cpu().numpy()

    def features(self) -> NDArray[np.float32]:
        return self._output.features.cpu().numpy()

    def reset(self, slot: int) -> None:
        self._fresh[slot] = True
