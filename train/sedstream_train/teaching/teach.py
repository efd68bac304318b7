"""`train --from`: the old network stays frozen, and a small head on its embeddings learns the user's clips.

The head adds new classes. It also corrects the old classes that the user's clips name or set off, and
leaves every other class exactly as it was.
"""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs, to_builtins
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from sedstream.architecture import MAX_CLASSES, Taught
from sedstream.config import Table, check, merge
from sedstream.decoder import Rule
from sedstream.engine.eager import load_network
from sedstream.errors import SedstreamError
from sedstream.modelfile import Model
from sedstream.models.crnn import CrnnNetwork
from sedstream_train.data.catalogue import Entry, labels_of
from sedstream_train.data.store import Sound, decode_all
from sedstream_train.data.supply import training_draw
from sedstream_train.data.takes import Span, Take, piano_roll
from sedstream_train.export import to_model
from sedstream_train.settings import Config
from sedstream_train.teaching.bank import FRAMES, ROWS, embed, pack, unpack

log = logging.getLogger(__name__)

IGNORED = "\0other"  # stands for `other/` while scenes are mixed, so that its clips get spans
SCENES: Table = {
    "snr_db": [0, 30],
    "pause_s": 0.8,
    "other": 0.3,
    "empty": 0.08,
    "silent": 0.2,
    "bridge_s": 0.5,
}
EFFECTS: Table = {"speed": 0.12, "equaliser_db": 4, "reverb": 0.25, "narrowband": 0.1}
PASSES = 20  # of ROWS scenes each
STEPS, BATCH = 1800, 256
EDGE_S = 0.5  # after a sound, in which a high score is not held against it
NEGATIVE_WEIGHT = 8.0  # of the bank: in use, nearly all frames are like it
NOISE = 0.3  # in deviations of the bank
REMEMBERED = 1500  # frames added to the bank, so that the model can be taught again
NEW_RULE = Rule(threshold=0.55, release=0.2, min_duration_s=0.12, min_gap_s=1.0, lead_s=0.08)


class Lessons(NamedTuple):
    embeddings: Tensor  # (frames, size)
    targets: Tensor  # (frames, classes)
    weights: Tensor  # (frames, classes)


def teach(
    base: Model, entries: list[Entry], work: Path, changes: Table, steps: int | None, seed: int
) -> Model:
    header, network = base.header, load_network(base)
    if not isinstance(network, CrnnNetwork) or "model" in changes:
        raise SedstreamError("--from takes a CRNN, and keeps its `model` settings")
    bank = unpack(base.bank, network.width + network.gru.hidden_size)
    config = check(
        merge({"scenes": SCENES | EFFECTS}, changes) | {"model": to_builtins(header.architecture)},
        Config,
        "the config",
    )
    entries = [
        dataclasses.replace(e, role="clip", label=IGNORED) if e.role == "other" else e for e in entries
    ]
    sounds = decode_all(
        [e for e in entries if e.role != "weak"], work, config.model.rate_hz, config.model.step
    )
    if not (named := labels_of([sound.entry for sound in sounds])):
        raise SedstreamError("none of the labelled audio could be read")
    labels = (*header.labels, *(label for label in named if label not in (*header.labels, IGNORED)))
    if len(labels) > MAX_CLASSES:
        raise SedstreamError(f"a model may have {MAX_CLASSES} classes")

    torch.manual_seed(seed)
    rng, draw = np.random.default_rng(seed), training_draw(sounds, config)
    samples = FRAMES * config.model.hop
    mixed = [_lessons(network, [draw(rng, samples) for _ in range(ROWS)], labels) for _ in range(PASSES)]
    whole = [
        _lessons(network, [take], labels)
        for sound in sounds
        if sound.entry.label == IGNORED
        for take in _ignored_takes(sound, samples)
    ]
    kept = _kept(network, bank, len(labels))
    pools = [
        _joined(mixed),
        Lessons(bank, kept, torch.full_like(kept, NEGATIVE_WEIGHT)),
        *([_joined(whole)] if whole else []),
    ]

    changed = torch.tensor([label in named for label in labels])
    for pool in pools[::2]:  # and what fires where the user says that it should not
        changed |= (_kept(network, pool.embeddings, len(labels)) - pool.targets > 0.5).any(0)
    if network.architecture.taught:
        changed[: network.classes] |= network.taught[2].weight.any(1)  # type: ignore[operator]
    if not changed.any():
        raise SedstreamError("nothing to learn: the model is already silent on all of `other`")
    log.info("teaching %s", ", ".join(label for label, chosen in zip(labels, changed, strict=True) if chosen))
    pupil = _with_head(network, len(labels))
    _fit(pupil, pools, changed, steps or STEPS)

    own = _joined(mixed + whole).embeddings
    remembered = pack(torch.cat([bank, own[torch.randperm(len(own))[:REMEMBERED]]]))
    taught = {
        label: sum(label in sound.entry.labels for sound in sounds) for label in named if label != IGNORED
    }
    rules = header.rules + (NEW_RULE,) * (len(labels) - len(header.labels))
    return to_model(pupil, labels, rules, header.training | {"taught": taught}, remembered)


def _joined(lessons: list[Lessons]) -> Lessons:
    return Lessons(*map(torch.cat, zip(*lessons, strict=True)))


def _ignored_takes(sound: Sound, samples: int) -> list[Take]:
    """A clip as it is, all of it: what set the model off may be quieter than the rest."""
    parts = [sound.part(start, samples) for start in range(0, sound.length, samples)]
    return [Take(part.read(), [Span(0, part.seconds, IGNORED)]) for part in parts]


@torch.no_grad()
def _kept(network: CrnnNetwork, embeddings: Tensor, classes: int) -> Tensor:
    """The scores so far, with zeros for new classes."""
    return nn.functional.pad(network.logits(embeddings).sigmoid(), (0, classes - network.classes))


def _lessons(network: CrnnNetwork, takes: list[Take], labels: tuple[str, ...]) -> Lessons:
    model, old = network.architecture, network.classes
    frames = -(-max(len(take.audio) for take in takes) // model.hop)
    audio = np.stack(
        [np.pad(t.audio, (0, (frames + model.lookahead) * model.hop - len(t.audio))) for t in takes]
    )
    embeddings = embed(network, audio)[:, model.lookahead :].flatten(0, 1)

    def roll(extra_s: float) -> Tensor:
        spans = [[span._replace(offset=span.offset + extra_s) for span in take.spans] for take in takes]
        return torch.from_numpy(
            np.concatenate([piano_roll(own, (*labels, IGNORED), frames, model.hop_s) for own in spans])
        )

    truth, near = roll(0.0)[:, :-1], roll(EDGE_S)
    targets = _kept(network, embeddings, len(labels))
    targets[near[:, :old].any(1) | near[:, -1], :old] = 0  # the user has said what this is
    return Lessons(embeddings, targets.masked_fill(truth, 1), (truth | ~near[:, :-1]).float())


def _with_head(network: CrnnNetwork, classes: int) -> CrnnNetwork:
    architecture = structs.replace(network.architecture, taught=Taught(network.classifier.out_features))
    pupil = CrnnNetwork(architecture, classes).eval()
    pupil.load_state_dict(
        {k: v for k, v in network.state_dict().items() if not k.startswith("taught")}, strict=False
    )
    return pupil


def _fit(pupil: CrnnNetwork, pools: list[Lessons], changed: Tensor, steps: int) -> None:
    """Each step draws as many frames from each pool. Noise stands in for the clips that the user lacks."""
    first, last = pupil.taught[0], pupil.taught[2]
    assert isinstance(first, nn.Linear)
    assert isinstance(last, nn.Linear)
    deviation, centre = torch.std_mean(pools[1].embeddings, dim=0)
    deviation = deviation + 0.1 * deviation.mean()
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)  # and the rows of unchanged classes get no gradient, so they stay zero
    with torch.no_grad():
        last.bias[pupil.classifier.out_features :] = -4.0
    optimiser = torch.optim.AdamW(pupil.taught.parameters(), 2e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        picks = [torch.randint(len(pool.targets), (BATCH,)) for pool in pools]
        embeddings, targets, weights = _joined(
            [Lessons(*(part[rows] for part in pool)) for pool, rows in zip(pools, picks, strict=True)]
        )
        own = nn.functional.pad(
            pupil.classifier(embeddings[:, pupil.width :]).detach(),
            (0, len(changed) - pupil.classifier.out_features),
        )
        noisy = (embeddings - centre) / deviation + NOISE * torch.randn_like(embeddings)
        logits = own + pupil.taught(noisy)
        optimiser.zero_grad()
        cross_entropy(logits[:, changed], targets[:, changed], weights[:, changed]).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():  # fold the normalisation into the first layer
        first.weight.div_(deviation)
        first.bias.sub_(first.weight @ centre)
