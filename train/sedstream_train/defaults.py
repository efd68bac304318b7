"""Settings that follow from the data: the rate from its bandwidth, the hop from its events."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from sedstream.architecture import MAX_RATE_HZ, MIN_RATE_HZ, Crnn
from sedstream.config import Table, check, merge
from sedstream.modelfile import load_model
from sedstream_train.data.catalogue import Entry
from sedstream_train.data.survey import survey
from sedstream_train.settings import Config

RATES_HZ = (1_000, 2_000, 4_000, 8_000, 16_000, 24_000, 32_000, 48_000, 96_000, 192_000, 384_000)
FRAMES_AN_EVENT = 12  # of a short one
FRAME_RANGE_S = (0.002, 0.04)
# Sounds that suit the built-in model: about as wide as its band, none wholly above it, and not too short.
EVERYDAY_RATES_HZ, EVERYDAY_LOW_HZ, EVERYDAY_S = (16_000, 24_000), 7_000, 0.4


class _GivenFeatures(msgspec.Struct, frozen=True):
    rate_hz: Annotated[int, msgspec.Meta(ge=MIN_RATE_HZ, le=MAX_RATE_HZ)] | None = None
    window: Any = None


class _GivenModel(msgspec.Struct, frozen=True):
    kind: Literal["crnn", "blstm"] = "crnn"
    features: _GivenFeatures = _GivenFeatures()
    blocks: Any = None
    chunk: Any = None


class _Outline(msgspec.Struct, frozen=True):
    """The few keys of an unfinished config that decide what is left to suggest."""

    model: _GivenModel = _GivenModel()


def _on_the_built_in(lookahead_s: float) -> Table:
    """The built-in model's blocks, which have heard far more than any user's clips, under a new GRU."""
    model = load_model().header.architecture
    assert isinstance(model, Crnn)
    network = replace(model, lookahead=round(lookahead_s / model.hop_s))
    return {
        "model": msgspec.to_builtins(network),
        "start": {"model": "default", "blocks": len(model.blocks), "rate": 0.1},
        "optimiser": {"frames": 50, "batch": 8},
    }


def suggest(entries: list[Entry], given: _GivenModel, *, own_shape: bool) -> Table:
    kind, rate_hz, found = given.kind, given.features.rate_hz, survey(entries)
    wanted_hz = min(2.1 * found.high_hz, found.rate_hz)
    rate_hz = rate_hz or next((rate for rate in RATES_HZ if rate >= wanted_hz), RATES_HZ[-1])
    short_s, typical_s = found.short_s, found.typical_s
    frame_s = float(np.clip(short_s / FRAMES_AN_EVENT, *FRAME_RANGE_S))
    lookahead_s = min(0.12, typical_s)
    everyday = EVERYDAY_RATES_HZ[0] <= rate_hz <= EVERYDAY_RATES_HZ[1] and found.low_hz < EVERYDAY_LOW_HZ
    if everyday and short_s >= EVERYDAY_S and not own_shape:
        return _on_the_built_in(lookahead_s)

    stride = 2 if frame_s > 0.015 and kind == "crnn" else 1
    hop = int(np.clip(round(frame_s * rate_hz / stride), 8, 2048))
    window = int(np.clip(2 * round(hop * (0.8 if frame_s > 0.015 else 1.5)), 128, 4096))
    bands = 64 if window >= 384 else 32
    frame_s = hop * stride / rate_hz
    features = {
        "rate_hz": rate_hz,
        "window": window,
        "hop": hop,
        "bands": bands,
        "low_hz": 1.5 * rate_hz / window,
    }
    features["level_frames"] = min(2000, round(max(2.0, typical_s) * rate_hz / hop))
    lookahead = round(lookahead_s / frame_s)
    if kind == "blstm":
        chunk = int(np.clip(round(0.8 / frame_s), max(4, lookahead), 50))
        network: Table = {"chunk": chunk, "lookahead": min(chunk, 2 * lookahead)}
        return {
            "model": {"kind": kind, "features": features, **network},
            "optimiser": {"frames": chunk * max(2, 100 // chunk), "learning_rate": 1e-2},
        }
    blocks = [
        {"channels": 16, "stride": [stride, 2]},
        {"channels": 32, "stride": [1, 2]},
        {"channels": 32, "stride": [1, 2]},
        {"channels": 96, "kernel": [1, bands // 8], "stride": [1, bands // 8]},
    ]
    network = {
        "blocks": blocks,
        "context": [1, 2, 4, 8],
        "hidden": 96,
        "lookahead": lookahead,
        "dropout": 0.1,
    }
    return {
        "model": {"kind": kind, "features": features, **network},
        "optimiser": {"frames": 100 if stride > 1 else 160, "batch": 12, "learning_rate": 5e-3},
    }


def complete_config(table: Table, entries: list[Entry]) -> Config:
    """`table` as it stands if it describes a whole network, and otherwise laid over a suggestion."""
    table = {key: value for key, value in table.items() if key != "experiment"}
    given = check(table, _Outline, "the config").model
    if given.features.window and (given.blocks if given.kind == "crnn" else given.chunk):
        return check(merge({"model": {"kind": given.kind}}, table), Config, "the config")
    own_shape = given.kind != "crnn" or bool(table.get("model", {}).keys() & {"features", "blocks"})
    suggested = suggest(entries, given, own_shape=own_shape)
    if not any(entry.role == "recording" for entry in entries):  # so all that it hears is mixed
        # Such scenes are busier than real places, whose backgrounds it has not heard either.
        suggested["tuning"] = {"lowest": 0.7}
        if given.kind == "crnn":
            suggested["model"]["feedback"] = "none"  # their order means nothing
    return check(merge(suggested, table), Config, "the config")
