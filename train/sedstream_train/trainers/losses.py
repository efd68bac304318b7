"""Losses on strong labels."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import max_pool1d

PEAK_FRAMES = 3
GRACE_FRAMES = 12  # after an offset, in which a high score is no false alarm
UNDERWAY_FRAMES = 5  # an event with fewer frames in the sequence cannot be expected to peak in it


def frame_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Equation 4 of Drossos et al., negated and averaged."""
    return cross_entropy(logits, truth)


def peak_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """The highest scores of a sequence should be high inside its events and low outside them.

    A false alarm is a few frames, and the frame loss hardly feels it; this loss does.
    """
    logits, truth = logits.mT, truth.mT
    padded = torch.nn.functional.pad(truth, (GRACE_FRAMES, 0))
    near = max_pool1d(padded, GRACE_FRAMES + 1, stride=1) > 0
    count = min(PEAK_FRAMES, logits.shape[2])
    inside = logits.masked_fill(~near, -20).topk(count).values.mean(2)
    outside = logits.masked_fill(near, -20).topk(count).values.mean(2)
    missed = torch.nn.functional.softplus(-inside) * (truth.sum(2) >= UNDERWAY_FRAMES)
    return (missed + torch.nn.functional.softplus(outside)).mean()
