"""A network's scores on validation takes, from its own predictions alone."""

import numpy as np
import torch
from numpy.typing import NDArray

from sedstream.models.network import Network
from sedstream_train.data.takes import Take, piano_roll

ROWS, FRAMES = 32, 64  # of one call

Scores = NDArray[np.float32]  # (frames, classes)


@torch.no_grad()
def score_takes(network: Network, takes: list[Take]) -> list[Scores]:
    """Each take from a fresh state, with the look-ahead taken off."""
    network.eval()
    hop, lookahead = network.architecture.hop, network.architecture.lookahead
    step = network.architecture.step
    order = sorted(range(len(takes)), key=lambda index: len(takes[index].audio))
    scores: dict[int, Scores] = {}
    for first in range(0, len(order), ROWS):
        rows = order[first : first + ROWS]
        frames = [max(1, round(len(takes[index].audio) / hop)) for index in rows]
        audio = np.zeros((len(rows), (frames[-1] + lookahead) * hop // step * step + step), np.float32)
        for row, index in enumerate(rows):
            audio[row, : len(takes[index].audio)] = takes[index].audio
        state, pieces = network.fresh_state(len(rows)), []
        for chunk in torch.from_numpy(audio).split(max(1, FRAMES * hop // step) * step, dim=1):
            piece, state = network(chunk.to(state.memory.device), state)
            pieces.append(piece.scores.cpu())
        for index, count, whole in zip(rows, frames, torch.cat(pieces, dim=1).numpy(), strict=True):
            scores[index] = whole[lookahead : lookahead + count]
    return [scores[index] for index in range(len(takes))]


def frame_figures(
    scores: list[Scores], takes: list[Take], labels: tuple[str, ...], hop_s: float
) -> dict[str, float]:
    """Cross entropy, and average precision over frames as a mean of the classes that occur."""
    truth = np.concatenate(
        [piano_roll(t.spans, labels, len(s), hop_s) for s, t in zip(scores, takes, strict=True)]
    )
    score = np.concatenate(scores)
    loss = -np.log(np.where(truth, score, 1 - score).clip(1e-7)).mean()
    ranked = np.take_along_axis(truth, np.argsort(-score, axis=0), axis=0)[:, truth.any(axis=0)]
    precision = ranked.cumsum(axis=0) / np.arange(1, len(ranked) + 1)[:, None]
    average = (precision * ranked).sum(axis=0) / ranked.sum(axis=0)
    return {"loss": float(loss), "precision": float(average.mean()) if len(average) else 0.0}
