"""The small network that teaching adds, and how it is fitted."""

from typing import NamedTuple

import torch
from msgspec import structs
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from sedstream.architecture import Taught
from sedstream.models.crnn import CrnnNetwork

BATCH = 256
NOISE = 0.5  # in deviations of the bank
SOUNDING, MISTAKEN = 24, 32  # frames a step: of each class, and of the bank's worst
REVIEW, MISTAKES = 100, 300  # every so many steps, so many of the bank's frames a class are found worst


class Lessons(NamedTuple):
    embeddings: Tensor  # (frames, size)
    targets: Tensor  # (frames, classes)
    weights: Tensor  # (frames, classes)


def joined(lessons: list[Lessons]) -> Lessons:
    return Lessons(*map(torch.cat, zip(*lessons, strict=True)))


def with_head(network: CrnnNetwork, classes: int) -> CrnnNetwork:
    architecture = structs.replace(network.architecture, taught=Taught(network.classifier.out_features))
    pupil = CrnnNetwork(architecture, classes).eval()
    pupil.load_state_dict(
        {k: v for k, v in network.state_dict().items() if not k.startswith("taught")}, strict=False
    )
    return pupil


def _draw(pool: Lessons, groups: list[Tensor], each: int) -> Lessons:
    """BATCH frames: `each` from every group of rows, up to half of them, and the rest from all."""
    chosen = [groups[at] for at in torch.randperm(len(groups))[: BATCH // 2 // each]]
    rows = [group[torch.randint(len(group), (each,))] for group in chosen]
    rows.append(torch.randint(len(pool.targets), (BATCH - each * len(rows),)))
    drawn = torch.cat(rows)
    return Lessons(*(part[drawn] for part in pool))


def fit(
    pupil: CrnnNetwork, scenes: Lessons, bank: Lessons, ignored: list[Lessons], changed: Tensor, steps: int
) -> None:
    """Each step draws as many frames from the scenes, the bank and whatever is to be ignored.

    A brief sound fills few frames, and few of the bank's resemble it, so some of both are always drawn.
    Noise stands in for the clips that the user lacks.
    """
    first, last = pupil.taught[0], pupil.taught[2]
    assert isinstance(first, nn.Linear)
    assert isinstance(last, nn.Linear)
    deviation, centre = torch.std_mean(bank.embeddings, dim=0)
    deviation = deviation + 0.1 * deviation.mean()
    old = pupil.classifier.out_features
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)  # and the rows of unchanged classes get no gradient, so they stay zero
    with torch.no_grad():
        last.bias[old:] = -4.0

    def logits(embeddings: Tensor, noise: float) -> Tensor:
        own = nn.functional.pad(
            pupil.classifier(embeddings[:, pupil.width :]).detach(), (0, len(changed) - old)
        )
        noisy = (embeddings - centre) / deviation + noise * torch.randn_like(embeddings)
        return (own + pupil.taught(noisy))[:, changed]

    optimiser = torch.optim.AdamW(pupil.taught.parameters(), 2e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    sounding = [
        own.nonzero()[:, 0] for own in ((scenes.targets == 1) * scenes.weights).T[changed] if own.any()
    ]
    mistaken: list[Tensor] = []
    for step in range(1, steps + 1):
        if step % REVIEW == 0:
            with torch.no_grad():
                excess = logits(bank.embeddings, 0).sigmoid() - bank.targets[:, changed]
            mistaken = [excess.topk(min(MISTAKES, len(excess)), dim=0).indices.flatten()]
        draws = [_draw(scenes, sounding, SOUNDING), _draw(bank, mistaken, MISTAKEN)]
        embeddings, targets, weights = joined(draws + [_draw(pool, [], 1) for pool in ignored])
        optimiser.zero_grad()
        cross_entropy(logits(embeddings, NOISE), targets[:, changed], weights[:, changed]).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():  # fold the normalisation into the first layer
        first.weight.div_(deviation)
        first.bias.sub_(first.weight @ centre)
