"""The engine and the trainer's steps, each beside its baseline in plain torch: on one core, or on a GPU.

python benchmarks/speed.py [cpu|cuda]     the GPU if there is one

Each row also has a floor: the time of the arithmetic that it cannot do without.
On a GPU it first checks the CUDA back end against the reference. It needs no audio or ZeroMQ package:
only numpy, msgspec, onnxruntime, torch, onnx and onnxscript.
"""

import functools
import sys
import time
import timeit

import msgspec
import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from sedstream.architecture import Blstm, Features
from sedstream.audio.demo import demo_scene
from sedstream.decoder import Rule
from sedstream.engine.eager import EagerBackend
from sedstream.engine.streams import Engine
from sedstream.engine.timing import time_ticks
from sedstream.modelfile import load_model
from sedstream.models import build_network
from sedstream_train.export import to_model
from sedstream_train.settings import Config, read_config
from sedstream_train.trainers import ctc
from sedstream_train.trainers.losses import frame_loss
from sedstream_train.trainers.sequences import unroll

SCENE = demo_scene().samples[:, 0]
PAPER = msgspec.convert(read_config("drossos2019"), Config).model
BLSTM = Blstm(features=Features(hop=240), chunk=50, lookahead=16)
CLASSES = 11
TURNS = 3  # the two sides take turns, so that a busy moment hits both


def untrained(architecture):
    network = build_network(architecture, CLASSES).eval()
    nn.init.constant_(network.classifier.bias, -3)  # mostly silent, as a trained one is
    return to_model(network, tuple(map(str, range(CLASSES))), (Rule(),) * CLASSES, {})


@functools.cache
def peak_flops(device):
    """Of one large float32 matrix product, which no network can beat."""
    size = 8192 if device == "cuda" else 1024
    matrix = torch.ones(size, size, device=device)
    flops = 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=20))
    print(f"a large matrix product runs at {flops / 1e9:.0f} GFLOPS")
    return flops


def arithmetic_s(work, device):
    """The time that the convolutions and matrix products of `work` alone would take at that peak."""
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        work()  # oneDNN's LSTM would go uncounted
    return counter.get_total_flops() / peak_flops(device)


def compare(title, ours, baseline, floor_s):
    """Each side is a function that gives some timings."""
    turns = [(ours(), baseline()) for _ in range(TURNS)]
    ours_s, baseline_s = (np.median(np.concatenate(side)) for side in zip(*turns, strict=True))
    print(
        f"{title:36}{1e3 * ours_s:10.3f} ms, against {1e3 * baseline_s:10.3f}: {baseline_s / ours_s:5.2f}x;"
        f" floor {1e3 * floor_s:.3f} ms",
        flush=True,
    )
    return ours_s


def streaming(title, model, device, streams):
    ours, eager = Engine(model, device, streams), Engine(model, "eager", streams)
    eager.backend = EagerBackend(model, streams, device)
    silence = np.zeros((streams, 1, ours.architecture.step), np.float32)
    tick_s = compare(
        f"{title}, {streams} at once",
        lambda: time_ticks(ours, streams, SCENE, 0.5),
        lambda: time_ticks(eager, streams, SCENE, 0.5),
        arithmetic_s(lambda: eager.step(np.arange(streams), silence), device),
    )
    print(
        f"{'':36}{streams * ours.architecture.step / ours.architecture.rate_hz / tick_s:10.0f} live streams"
    )


def check_cuda(model, streams=5):
    engines, slots = [Engine(model, name, streams) for name in ("cuda", "eager")], np.arange(streams)
    steps = SCENE.reshape(-1, 1, model.header.architecture.step)
    found, error = ([], []), 0.0
    for tick in range(len(steps)):
        results = [each.step(slots, steps[(tick + 37 * slots) % len(steps)]) for each in engines]
        error = max(error, np.abs(results[0].scores - results[1].scores).max())
        for events, result in zip(found, results, strict=True):
            events += [(slot, event.label, event.onset, event.offset) for slot, event in result.events]
    print(f"CUDA against the reference: same events {found[0] == found[1]}, largest score error {error:.1e}")


def updates(loss, weights):
    """A function that times one update of `weights` on `loss()`, after a first that is not timed."""
    optimiser = torch.optim.Adam(weights)

    def update():
        began = time.perf_counter()
        optimiser.zero_grad()
        (value := loss()).backward()
        optimiser.step()
        value.item()  # which waits for a GPU
        return [time.perf_counter() - began]

    update()
    return update


class PlainCrnn(nn.Module):
    """The paper's network as its text implies: padded convolutions, and a GRUCell in a loop."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential()
        for channels, pool in ((1, 5), (128, 4), (128, 2)):
            conv = nn.Conv2d(channels, 128, 5, padding=2)
            self.blocks.extend(
                [nn.Dropout(0.25), conv, nn.BatchNorm2d(128), nn.ReLU(), nn.MaxPool2d((1, pool))]
            )
        self.cell, self.classifier = nn.GRUCell(128 + CLASSES, 128), nn.Linear(128, CLASSES)

    def forward(self, features, truth, chance):
        encoded = nn.functional.dropout(self.blocks(features[:, None]), 0.25)[..., 0]
        hidden, fed, logits = None, torch.zeros_like(truth[:, 0]), []
        for frame, true in zip(encoded.unbind(2), truth.unbind(1), strict=True):
            hidden = self.cell(torch.cat([frame, fed], dim=1), hidden)
            logits.append(self.classifier(hidden))
            fed = torch.where(torch.rand_like(fed[:, :1]) < chance, true, (logits[-1] >= 0).float())
        return torch.stack(logits, dim=1)


def training_step(device, rows=8, frames=1024, chance=0.5):
    network, plain = build_network(PAPER, CLASSES).to(device), PlainCrnn().to(device)
    network.front_end.filters.uniform_()
    audio = torch.randn(rows, frames * PAPER.hop, device=device)
    truth = torch.rand(rows, frames, CLASSES, device=device).round()
    history, memory = network.fresh_state(rows)

    def ours():
        hidden, _ = unroll(network, network.encode(audio, history)[0], memory, truth, chance)
        return frame_loss(network.classifier(hidden), truth)

    def baseline():
        return frame_loss(plain(network.front_end(audio, history)[0], truth, chance), truth)

    compare(
        "a training step, paper CRNN",
        updates(ours, network.parameters()),
        updates(baseline, plain.parameters()),
        arithmetic_s(lambda: ours().backward(), device),
    )


def ctc_step(device, rows=8, frames=333):
    logits, blank = (torch.randn(rows, frames, CLASSES, device=device, requires_grad=True) for _ in range(2))
    counts, lengths = (
        torch.randint(3, (rows, CLASSES), device=device),
        torch.full((rows,), frames, device=device),
    )

    def ours():
        return ctc.counted_loss(logits, blank, counts, lengths)

    def by_class():
        classes = zip(logits.split(1, dim=2), blank.split(1, dim=2), counts.split(1, dim=1), strict=True)
        return sum(ctc.counted_loss(*own, lengths) for own in classes) / CLASSES

    states = ctc.state_log_probabilities(logits, blank).detach().contiguous().requires_grad_()
    sizes = lengths.repeat_interleave(CLASSES), 2 * counts.flatten() + 1
    targets = (ctc.N + torch.arange(5, device=device) % 2).expand(rows * CLASSES, -1)
    kernel = updates(lambda: nn.functional.ctc_loss(states, targets, *sizes), [states])
    compare(
        "the CTC loss and its gradient",
        updates(ours, [logits, blank]),
        updates(by_class, [logits, blank]),
        min(kernel()[0] for _ in range(TURNS)),  # torch's own loss, with nothing around it
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    device = sys.argv[1] if sys.argv[1:] else "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        print(torch.cuda.get_device_name())
        check_cuda(load_model())
    for title, model in (
        ("built-in", load_model()),
        ("paper CRNN", untrained(PAPER)),
        ("BLSTM", untrained(BLSTM)),
    ):
        for streams in (1, 1024, 8192) if device == "cuda" else (1, 64):
            streaming(title, model, device, streams)
    training_step(device)
    ctc_step(device)
