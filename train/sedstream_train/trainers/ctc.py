"""Learning from weak labels through CTC (Matsuyoshi et al. 2018, equations 8 and 9).

Each class has three states of its own: blank, N (not occurred) and O (occurred). A frame is blank with
probability sigmoid(`blank`), and otherwise O with probability sigmoid(`logits`), which is its score.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, ctc_loss, logsigmoid

BLANK, N, O = 0, 1, 2  # noqa: E741 (the paper's names)
MOST_OCCURRENCES = 3  # that are tried when the count is unknown; more just run together


def state_log_probabilities(logits: Tensor, blank: Tensor) -> Tensor:
    """(rows, frames, classes) to (frames, rows * classes, 3)."""
    decided = logsigmoid(-blank)
    states = torch.stack([logsigmoid(blank), decided + logsigmoid(-logits), decided + logsigmoid(logits)], 3)
    return states.transpose(0, 1).flatten(1, 2)


def _log_likelihood(states: Tensor, frames: Tensor, first: Tensor, lengths: Tensor) -> Tensor:
    """Of targets that alternate N and O, each from its `first` state. One that cannot fit gives -inf."""
    targets = N + (first[:, None] - N + torch.arange(int(lengths.max()), device=states.device)) % 2
    likelihood = -ctc_loss(states, targets, frames, lengths, BLANK, "none", zero_infinity=True)
    return likelihood.masked_fill(lengths > frames, -torch.inf)


def counted_loss(logits: Tensor, blank: Tensor, counts: Tensor, frames: Tensor) -> Tensor:
    """The paper's loss: the target is N, N O N, N O N O N and so on. `counts` is (rows, classes)."""
    frames, lengths = frames.repeat_interleave(counts.shape[1]), 2 * counts.flatten() + 1
    states = state_log_probabilities(logits, blank)
    likelihood = _log_likelihood(states, frames, torch.full_like(lengths, N), lengths)
    return -likelihood.nan_to_num(neginf=0).mean()


def presence_loss(logits: Tensor, blank: Tensor, counts: Tensor, frames: Tensor) -> Tensor:
    """For labels that say only whether a class occurs, however often and even at the very edges.

    A present class sums over every target with one to MOST_OCCURRENCES Os. An absent one is absent from
    every frame, which is a strong label and leaves blanks no place to hide a high score.
    """
    loss = -(logsigmoid(-logits) * _heard(logits, frames) * (counts == 0)[:, None]).sum()
    (present,) = torch.nonzero(counts.flatten(), as_tuple=True)
    if len(present):
        shapes = [
            (N if before else O, 2 * count - 1 + before + after)
            for count in range(1, MOST_OCCURRENCES + 1)
            for before in (0, 1)
            for after in (0, 1)
        ]
        first, lengths = torch.tensor(shapes, device=logits.device).repeat(len(present), 1).T
        lanes = present.repeat_interleave(len(shapes))
        states = state_log_probabilities(logits, blank)[:, lanes]
        likelihood = _log_likelihood(states, frames[lanes // counts.shape[1]], first, lengths)
        loss = loss - likelihood.view(len(present), -1).logsumexp(1).sum()
    return loss / counts.numel()


def handover_loss(logits: Tensor, counts: Tensor, frames: Tensor) -> Tensor:
    """What the network hears as a class that is absent was probably one of those present.

    CTC is content with one frame of an event. This hands it the rest: each frame's scores of absent
    classes are shared out as targets among the present ones, in proportion to their own scores.
    """
    scores, present = logits.detach().sigmoid(), (counts > 0)[:, None]
    own, mistaken = scores * present, (scores * ~present).sum(2, keepdim=True)
    targets = (own + mistaken * own / (own.sum(2, keepdim=True) + 1e-9)).clamp(max=1)
    weights = present & _heard(logits, frames)
    return (
        binary_cross_entropy_with_logits(logits, targets, weights.float(), reduction="sum") / counts.numel()
    )


def _heard(logits: Tensor, frames: Tensor) -> Tensor:
    """(rows, frames, 1): which frames are not padding."""
    return (torch.arange(logits.shape[1], device=logits.device) < frames[:, None])[:, :, None]
