"""The two papers' equations, against plain versions of them."""

import itertools
import math

import pytest
import torch

from sedstream.architecture import Block, Crnn, Features
from sedstream.config import check
from sedstream.models import build_network
from sedstream_train.settings import Config, Optimiser, Sampling, read_config
from sedstream_train.trainers import ctc
from sedstream_train.trainers.optimisers import Updater
from sedstream_train.trainers.sampling import truth_chance
from sedstream_train.trainers.sequences import unroll


def config(name):
    return check(
        {key: value for key, value in read_config(name).items() if key != "experiment"}, Config, name
    )


def test_equation_6():
    paper = config("drossos2019").sampling
    chances = [truth_chance(paper, epochs=epochs, progress=0) for epochs in (0, 13, 44, 500)]
    assert chances == pytest.approx([0.9, 0.506, 0.05, 0.05], abs=5e-4)
    assert truth_chance(paper, epochs=43, progress=0) > 0.05
    stretched = [truth_chance(Sampling(p_min=0.05), epochs=0, progress=share) for share in (0, 0.49, 0.5, 1)]
    assert stretched[0] == 0.9
    assert stretched[1] > 0.051
    assert stretched[2:] == pytest.approx([0.05, 0.05])


def small(feedback="binary"):
    torch.manual_seed(0)
    return build_network(
        Crnn(features=Features(bands=1), blocks=(Block(4),), hidden=5, feedback=feedback), 3
    ).double()


@pytest.mark.parametrize("feedback", ["binary", "soft", "none"])
@pytest.mark.parametrize("chance", [0.0, 0.5, 1.0])
def test_one_call_of_the_gru_has_the_gradients_of_the_frame_loop(feedback, chance):
    network = small(feedback)
    encoded, truth = torch.randn(2, 30, 4).double() * 3, torch.rand(2, 30, 3).round().double()
    torch.manual_seed(1)
    hidden, carried = unroll(network, encoded, network.fresh_state(2).memory, truth, chance)
    torch.manual_seed(1)
    coins, memory, scores = torch.rand(2, 30, 1) < chance, network.fresh_state(2).memory, []
    for at in range(30):
        score, memory = network.recur(encoded[:, at], memory)
        fed = torch.where(coins[:, at], truth[:, at, : network.fed], memory[:, 5:])
        memory = torch.cat([memory[:, :5], fed], dim=1)
        scores.append(score)
    torch.testing.assert_close(carried, memory)
    fused, looped = (
        torch.autograd.grad((output * truth).sum(), list(network.gru.parameters()))
        for output in (network.classifier(hidden).sigmoid(), torch.stack(scores, 1))
    )
    torch.testing.assert_close(fused, looped)


def test_each_layer_is_clipped_on_its_own():
    network = small()
    updater = Updater(
        network,
        torch.nn.Identity(),
        Config(network.architecture, optimiser=Optimiser(kind="adam", clip_norm=0.5, clip_each_layer=True)),
    )
    updater.step(100 * network.classifier.weight.sum() + 7 * network.gru.weight_hh_l0.sum(), 0)
    norms = [float(weight.grad.norm()) for weight in (network.classifier.weight, network.gru.weight_hh_l0)]
    assert norms == pytest.approx([0.5, 0.5], abs=1e-4)


def paths_summed(logits, blank, accept):
    """Equations 8 and 9 for one class, by listing every path."""
    score, wild = logits.sigmoid(), blank.sigmoid()
    chances = {"-": wild, "N": (1 - wild) * (1 - score), "O": (1 - wild) * score}
    return sum(
        math.prod(chances[state][at] for at, state in enumerate(path))
        for path in itertools.product("-NO", repeat=len(logits))
        if accept("".join(state for state, _ in itertools.groupby(path)).replace("-", ""))
    )


def test_the_ctc_losses_and_their_gradients_are_sums_over_paths():
    torch.manual_seed(0)
    logits, blank = (torch.randn(1, 7, 3).double().requires_grad_() for _ in range(2))
    counts, frames = torch.tensor([[0, 1, 2]]), torch.tensor([5])
    lanes = [(logits[0, :5, label], blank[0, :5, label]) for label in range(3)]

    def alternating(states):
        return "O" in states and "OO" not in states and "NN" not in states

    counted = [
        paths_summed(*lane, target.__eq__) for lane, target in zip(lanes, ["N", "NON", "NONON"], strict=True)
    ]
    present = [(1 - lanes[0][0].sigmoid()).prod(), *(paths_summed(*lane, alternating) for lane in lanes[1:])]
    for loss, chances in ((ctc.counted_loss, counted), (ctc.presence_loss, present)):
        ours, plain = loss(logits, blank, counts, frames), -torch.stack(chances).log().mean()
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(*(torch.autograd.grad(value, [logits, blank]) for value in (ours, plain)))


@pytest.mark.parametrize("pattern", ["OOOOOOOO", "OONNNNNN", "NNNNNNOO", "ONNONNOO"])
def test_unknown_counts_and_events_at_an_edge_cost_nothing(pattern):
    logits = torch.tensor([[[9.0 if state == "O" else -9.0] for state in pattern]])
    given = logits, torch.full_like(logits, -9), torch.tensor([[1]]), torch.tensor([8])
    assert ctc.presence_loss(*given) < 0.01
    assert ctc.counted_loss(*given) > 5


def test_the_papers_settings():
    crnn, blstm = config("tut2017"), config("dcase2016-task2")
    assert build_network(crnn.model, 6).width == 128
    assert (crnn.model.feedback, config("tut2016-home").model.feedback) == ("soft", "binary")
    assert (crnn.optimiser.batch, crnn.optimiser.frames, crnn.optimiser.learning_rate) == (8, 1024, 5e-4)
    assert (crnn.model.hop_s, blstm.model.hop_s) == pytest.approx((0.011, 0.015), abs=2e-5)
    second = blstm.second_optimiser
    assert (second.learning_rate, second.clip_norm, second.epochs, blstm.optimiser.epochs) == (1e-5, 1, 5, 20)


def test_what_is_heard_as_an_absent_class_is_handed_to_the_present_one():
    logits = torch.tensor([[[-3.0, 9.0], [-3.0, -30.0], [-3.0, 9.0]]], requires_grad=True)
    ctc.handover_loss(logits, torch.tensor([[1, 0]]), torch.tensor([2])).backward()
    assert logits.grad[0, 0, 0] < -0.4
    assert logits.grad.flatten()[1:].abs().max() < 1e-6  # not silence, the absent class, or padding
