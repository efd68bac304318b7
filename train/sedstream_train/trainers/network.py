"""A new network, with its front end fitted to the training data."""

import numpy as np
import torch
from librosa.filters import mel

from sedstream.architecture import Crnn, Features
from sedstream.engine.eager import load_network
from sedstream.errors import SedstreamError
from sedstream.modelfile import load_model
from sedstream.models import build_network
from sedstream.models.crnn import CrnnNetwork
from sedstream.models.frontend import FrontEnd
from sedstream.models.network import Network
from sedstream_train.data.batches import Batch
from sedstream_train.settings import Config
from sedstream_train.trainers.graft import graft
from sedstream_train.trainers.teacher import Teacher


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


def started_blocks(network: Network, config: Config) -> torch.nn.Module:
    return network.layers[: config.start.blocks] if isinstance(network, CrnnNetwork) else torch.nn.Identity()


@torch.no_grad()
def new_network(config: Config, classes: int, sample: list[Batch]) -> Network:
    network, start = build_network(config.model, classes), config.start
    share = torch.cat([batch.truth for batch in sample]).mean()
    network.classifier.bias.fill_(share.clamp(0.01, 0.5).logit())  # starts out as silent as the data
    network.front_end.filters.copy_(mel_filters(config.model.features))
    audio = torch.cat([batch.audio for batch in sample])
    if not (start.blocks and isinstance(network, CrnnNetwork)):
        _standardise(network.front_end, audio)
    elif start.model:
        _copy_blocks(network, load_network(load_model(start.model)), start.blocks)
    else:
        graft(network, Teacher(config), start.blocks, audio)
    return network


def _standardise(front_end: FrontEnd, audio: torch.Tensor) -> None:
    log_mel, _ = front_end(audio, audio.new_zeros(len(audio), front_end.history_size))
    deviation, mean = torch.std_mean(log_mel, dim=(0, 1))
    front_end.mean.copy_(mean)
    front_end.deviation.copy_(deviation.clamp(min=0.1))


def _copy_blocks(network: CrnnNetwork, donor: Network, count: int) -> None:
    def outline(model: Crnn) -> tuple[object, ...]:
        return model.features, model.blocks[:count], model.ceiling, model.mirrored

    if not isinstance(donor, CrnnNetwork) or outline(donor.architecture) != outline(network.architecture):
        raise SedstreamError(
            f"start.model has other features, or other first {count} blocks, than the config"
        )
    network.front_end.load_state_dict(donor.front_end.state_dict())
    network.layers[:count].load_state_dict(donor.layers[:count].state_dict())
