"""A new network, with its front end fitted to the training data."""

import numpy as np
import torch
from librosa.filters import mel

from sedstream.architecture import Architecture, Features
from sedstream.models import build_network
from sedstream.models.network import Network
from sedstream_train.data.batches import Batch


def mel_filters(features: Features) -> torch.Tensor:
    """(bins, bands), each band peaking at 1. The scale bends where HTK's does for 16 kHz audio."""
    scale = max(1.0, 16_000 / features.rate_hz)  # or all of a low rate would lie in the linear part
    filters = mel(
        sr=features.rate_hz * scale,
        n_fft=features.window,
        n_mels=features.bands,
        fmin=features.low_hz * scale,
        fmax=(features.high_hz or features.rate_hz / 2) * scale,
        htk=True,
        norm=None,
    )
    return torch.from_numpy(np.ascontiguousarray(filters.T))


@torch.no_grad()
def new_network(architecture: Architecture, classes: int, sample: list[Batch]) -> Network:
    network = build_network(architecture, classes)
    front_end = network.front_end
    front_end.filters.copy_(mel_filters(architecture.features))
    audio = torch.cat([batch.audio for batch in sample])
    log_mel, _ = front_end(audio, audio.new_zeros(len(audio), front_end.history_size))
    deviation, mean = torch.std_mean(log_mel, dim=(0, 1))
    front_end.mean.copy_(mean)
    front_end.deviation.copy_(deviation.clamp(min=0.1))
    share = torch.cat([batch.truth for batch in sample]).mean()
    network.classifier.bias.fill_(share.clamp(0.01, 0.5).logit())  # starts out as silent as the data
    return network
