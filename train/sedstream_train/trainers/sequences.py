"""A whole sequence through a network's recurrent half, as training needs it."""

import torch
from torch import Tensor

from sedstream.models.blstm import BlstmNetwork
from sedstream.models.crnn import CrnnNetwork
from sedstream.models.network import Network


def unroll(
    network: Network, encoded: Tensor, memory: Tensor, truth: Tensor | None = None, chance: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The (rows, frames, width) that the classifier reads, and the next memory.

    Each frame of each row feeds back `truth` with this `chance`, and otherwise its own prediction.
    """
    if isinstance(network, CrnnNetwork):
        return _unroll_crnn(network, encoded, memory, truth, chance)
    assert isinstance(network, BlstmNetwork)
    chunks = []
    for step in encoded.unbind(1):
        hidden, memory = network.read_window(step, memory)
        chunks.append(hidden)
    return torch.cat(chunks, dim=1), memory.detach()


def _unroll_crnn(
    network: CrnnNetwork, encoded: Tensor, memory: Tensor, truth: Tensor | None, chance: float
) -> tuple[Tensor, Tensor]:
    """Teacher forcing with scheduled sampling (Drossos et al. 2019, sections 2.2 and 2.3).

    No gradient flows through the feedback. So a pass without gradients finds what each frame reads,
    and one call of the GRU over the whole sequence then has the gradients of the frame loop.
    """
    size = network.gru.hidden_size
    first, fed = memory[None, :, :size].contiguous(), [memory[:, size:]]
    if network.fed:
        forced = torch.rand(*encoded.shape[:2], 1, device=encoded.device) < chance  # one coin for all classes
        with torch.no_grad():
            for at, frame in enumerate(encoded.unbind(1)):
                _, memory = network.recur(frame, memory)
                if truth is not None:
                    memory[:, size:] = torch.where(forced[:, at], truth[:, at], memory[:, size:])
                fed.append(memory[:, size:])
        encoded = torch.cat([encoded, torch.stack(fed[:-1], dim=1)], dim=2)
    hidden, last = network.gru(encoded, first)
    return hidden, torch.cat([last[0].detach(), fed[-1]], dim=1)
