"""Embeddings of what a model was trained on. They stand in for that audio when it is taught more.

The bytes are each dimension's centre and step as float32, then a row of int8 for each embedding.
"""

import numpy as np
import torch
from torch import Tensor

from sedstream.audio.conditioner import Samples
from sedstream.errors import SedstreamError
from sedstream.models.crnn import CrnnNetwork
from sedstream.models.network import Network
from sedstream_train.data.supply import Draw
from sedstream_train.trainers.sequences import unroll

ROWS, FRAMES = 16, 200  # of one pass
KEPT = 1 / 12  # of the frames: neighbours are nearly the same
STEP = 0.3  # of a dimension's deviation; such coarse steps deflate to half a byte each


@torch.no_grad()
def embed(network: CrnnNetwork, audio: Samples) -> Tensor:
    """Map (rows, frames * hop) samples, from a fresh state, to (rows, frames, width + hidden)."""
    history, memory = network.eval().fresh_state(len(audio))
    encoded = network.encode(torch.from_numpy(audio).to(memory.device), history)[0]
    return torch.cat([encoded, unroll(network, encoded, memory)[0]], dim=2).cpu()


def pack(embeddings: Tensor) -> bytes:
    deviation, centre = torch.std_mean(embeddings, dim=0, correction=0)
    step = STEP * deviation + 1e-6
    codes = ((embeddings - centre) / step).round().clamp(-127, 127).to(torch.int8)
    return torch.stack([centre, step]).numpy().astype("<f4").tobytes() + codes.numpy().tobytes()


def unpack(bank: bytes, size: int) -> Tensor:
    if len(bank) <= 8 * size or len(bank) % size:
        raise SedstreamError("this model cannot be taught: it was not trained as a CRNN with a `bank`")
    centre, step = np.frombuffer(bank, "<f4", 2 * size).reshape(2, size)
    return torch.from_numpy(centre + step * np.frombuffer(bank, np.int8, offset=8 * size).reshape(-1, size))


def fill_bank(network: Network, draw: Draw, frames: int) -> bytes:
    if not frames or not isinstance(network, CrnnNetwork):
        return b""
    rng, samples, kept = np.random.default_rng(0), FRAMES * network.architecture.hop, []
    for _ in range(-(-frames // round(ROWS * FRAMES * KEPT))):
        audio = np.stack([np.resize(draw(rng, samples).audio, samples) for _ in range(ROWS)])
        embeddings = embed(network, audio).flatten(0, 1)
        kept.append(embeddings[rng.choice(len(embeddings), round(len(embeddings) * KEPT), replace=False)])
    return pack(torch.cat(kept)[:frames])
