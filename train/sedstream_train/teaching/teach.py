"""`train --from`: the old network stays frozen, and a small head on its embeddings learns the user's clips.

The head adds new classes. It also corrects the old classes that the user's clips name or set off, and
leaves every other class exactly as it was.
"""

import dataclasses
import logging
from pathlib import Path

import numpy as np
import torch
from msgspec import structs, to_builtins
from torch import Tensor, nn

from sedstream.architecture import MAX_CLASSES, Architecture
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
from sedstream_train.teaching.bank import embed, pack, unpack
from sedstream_train.teaching.head import Lessons, fit, joined, with_head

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
ROWS, SCENE_S = 64, 3.2  # of a pass. Scenes are short, so that many a sound comes first in its stream
PASSES_A_CLASS, FEWEST_PASSES, MOST_PASSES = 4, 8, 40
IGNORED_S = 16.0  # of one take
STEPS = 700
REACTION_S = 0.08  # a network needs so much of a sound before its embedding shows it
EDGE_S = 0.5  # after a sound, in which a high score is not held against it
NEGATIVE_WEIGHT = 4.0  # of the bank: in use, nearly all frames are like it
REMEMBERED = 1500  # frames added to the bank, so that the model can be taught again
NEW_RULE = Rule(threshold=0.45, release=0.2, min_gap_s=1.0, lead_s=0.08)
SURE_SHARE, LONGEST_SURE_S = 0.15, 0.32  # a new class must last for this share of its usual length


def teach(
    base: Model, entries: list[Entry], work: Path, changes: Table, steps: int | None, seed: int
) -> Model:
    header, network = base.header, load_network(base)
    if not isinstance(network, CrnnNetwork) or "model" in changes:
        raise SedstreamError("--from takes a CRNN, and keeps its `model` settings")
    bank = unpack(base.bank, network.width + network.gru.hidden_size)
    config = check(
        merge({"scenes": SCENES | EFFECTS | {"backgrounds": EFFECTS}}, changes)
        | {"model": to_builtins(header.architecture)},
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
    samples = round(SCENE_S * config.model.rate_hz)
    passes = int(np.clip(PASSES_A_CLASS * len(named), FEWEST_PASSES, MOST_PASSES))
    mixed = [_lessons(network, [draw(rng, samples) for _ in range(ROWS)], labels) for _ in range(passes)]
    whole = [
        _lessons(network, [take], labels)
        for sound in sounds
        if sound.entry.label == IGNORED
        for take in _ignored_takes(sound)
    ]
    kept = _kept(network, bank, len(labels))
    scenes, ignored = joined(mixed), [joined(whole)] if whole else []

    changed = torch.tensor([label in named for label in labels])
    for pool in (scenes, *ignored):  # and what fires where the user says that it should not
        changed |= (_kept(network, pool.embeddings, len(labels)) - pool.targets > 0.5).any(0)
    if network.architecture.taught:
        changed[: network.classes] |= network.taught[2].weight.any(1)  # type: ignore[operator]
    if not changed.any():
        raise SedstreamError("nothing to learn: the model is already silent on all of `other`")
    log.info("teaching %s", ", ".join(label for label, chosen in zip(labels, changed, strict=True) if chosen))
    pupil = with_head(network, len(labels))
    negatives = Lessons(bank, kept, torch.full_like(kept, NEGATIVE_WEIGHT))
    fit(pupil, scenes, negatives, ignored, changed, steps or STEPS)

    own = joined(mixed + whole).embeddings
    remembered = pack(torch.cat([bank, own[torch.randperm(len(own))[:REMEMBERED]]]))
    taught = {
        label: sum(label in sound.entry.labels for sound in sounds) for label in named if label != IGNORED
    }
    new = scenes.targets.T[len(header.labels) :]
    rules = header.rules + tuple(_new_rule(truth, config.model) for truth in new)
    return to_model(pupil, labels, rules, header.training | {"taught": taught}, remembered, base)


def _late_s(model: Architecture) -> float:
    """By how much the targets follow the sounds."""
    return max(0.0, REACTION_S - model.lookahead * model.hop_s)


def _new_rule(truth: Tensor, model: Architecture) -> Rule:
    usual_s = model.hop_s * float(truth.sum() / (truth.diff() > 0).sum().clamp(min=1))
    sure_s = round(min(SURE_SHARE * usual_s, LONGEST_SURE_S), 3)
    return structs.replace(NEW_RULE, min_duration_s=sure_s, lead_s=NEW_RULE.lead_s + _late_s(model))


def _ignored_takes(sound: Sound) -> list[Take]:
    """A clip as it is, all of it: what set the model off may be quieter than the rest."""
    samples = round(IGNORED_S * sound.rate_hz)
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

    def roll(onset_s: float, offset_s: float) -> Tensor:
        spans = [[Span(on + onset_s, off + offset_s, label) for on, off, label in t.spans] for t in takes]
        return torch.from_numpy(
            np.concatenate([piano_roll(own, (*labels, IGNORED), frames, model.hop_s) for own in spans])
        )

    truth, near = roll(_late_s(model), _late_s(model))[:, :-1], roll(0.0, EDGE_S)
    targets = _kept(network, embeddings, len(labels))
    targets[near[:, :old].any(1) | near[:, -1], :old] = 0  # the user has said what this is
    return Lessons(embeddings, targets.masked_fill(truth, 1), (truth | ~near[:, :-1]).float())
