"""What a training config may say. docs/training.md explains each key."""

from collections.abc import Iterable
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict

from sedstream.architecture import Architecture, Crnn
from sedstream.audio.alarms import ALARMS
from sedstream.config import Fraction, Seconds, Settings, Table, check, merge, parse_assignment, read_toml
from sedstream.errors import SedstreamError

Positive = Annotated[float, Meta(gt=0)]
Weight = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]


class Data(Settings, frozen=True):
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.15  # 0 validates on the training data
    recording: str = ""  # a regular expression; files whose names give the same match stay together
    collection: str = ""  # the same, for files of one origin; no origin may swamp its class


class Effects(Settings, frozen=True):
    """How audio is varied each time that it is used. A run of hours can take more than these defaults."""

    speed: Annotated[float, Meta(ge=0, le=0.5)] = 0.05
    equaliser_db: Weight = 2.0
    reverb: Fraction = 0.1
    narrowband: Fraction = 0.0


class Recordings(Effects, frozen=True):
    """Annotated recordings are varied less: they already sound like the place that they come from."""

    speed: Annotated[float, Meta(ge=0, le=0.5)] = 0.06
    equaliser_db: Weight = 4.0
    reverb: Fraction = 0.0
    gain_db: Weight = 6.0


class Backgrounds(Effects, frozen=True):
    """Backgrounds are varied most: people give a few, and the model will meet many."""

    speed: Annotated[float, Meta(ge=0, le=0.5)] = 0.5
    equaliser_db: Weight = 7.0
    reverb: Fraction = 0.0
    wander_db: Weight = 2.0  # the deviation of its level over time


PLAIN_BACKGROUNDS = Backgrounds(speed=0, equaliser_db=0, wander_db=0)


class Scenes(Effects, frozen=True):
    """How scenes are mixed from a folder per class."""

    backgrounds: Backgrounds = Backgrounds()
    snr_db: tuple[float, float] = (-10.0, 15.0)
    level_dbfs: tuple[float, float] = (-62.0, -18.0)  # of the background
    pause_s: Seconds = 0.4  # the mean wait between clips
    overlap: Fraction = 0.2  # the share of clips that start before the last one ends
    other: Fraction = 0.1  # the share of clips that belong to no class
    empty: Fraction = 0.04  # the share of scenes that are background alone
    silent: Fraction = 0.05  # the share of scenes with no background
    bridge_s: Seconds = 0.4  # a clip's quiet stretches shorter than this lie inside the event
    distractors: bool = True  # made-up sounds of no class, and made-up backgrounds
    bells: Fraction = 0.0  # the share of the clips of no class that are made-up high bells
    events: Count | None = None  # exactly so many whole clips a scene, anywhere in it
    snr_step_db: Weight = 0.0  # draw from snr_db in such steps; 0 is any value
    count: Count | None = None  # train on so many fixed scenes, in place of endless new ones
    synthetic: dict[str, Fraction] = {}  # noqa: RUF012 (the share of a class's clips that is made up)

    def __post_init__(self) -> None:
        if self.synthetic.keys() - ALARMS.keys():
            raise ValueError(f"only {', '.join(ALARMS)} can be synthetic")
        if self.snr_db[0] > self.snr_db[1] or self.level_dbfs[0] > self.level_dbfs[1]:
            raise ValueError("a range is [lowest, highest]")


class Optimiser(Settings, frozen=True):
    kind: Literal["muon", "adam"] = "muon"
    learning_rate: Positive = 3e-3
    anneal: bool = True
    weight_decay: Weight = 0.05
    clip_norm: Weight = 1.0  # 0 is no clipping
    clip_each_layer: bool = False
    batch: Count = 16
    frames: Count = 100
    reset: Fraction = 0.15  # the chance that a sequence starts from a fresh state
    peak_loss: Weight = 0.0
    average: bool = True
    keep: Literal["precision", "loss", "last"] = "precision"  # which validated weights are kept
    steps: Count | None = None  # the budget, unless the command gives one
    epochs: Positive | None = None  # or this is
    patience: Count | None = None  # validate each epoch, and stop after so many with no gain


class Second(Settings, frozen=True):
    """The second stage, which runs when there are weak labels."""

    share: Annotated[float, Meta(gt=0, lt=1)] = 0.5  # of a budget of minutes or steps
    counts: bool = False  # whether a class is listed once for each occurrence, none at an edge
    strong: bool = True  # whether each step takes a strong batch too
    weight: Weight = 0.03
    handover: Weight = 1.0
    batch: Count = 8
    optimiser: dict[str, Any] = {}  # noqa: RUF012 (what differs from the first stage)


class Sampling(Settings, frozen=True):
    """Equation 6 of Drossos et al. Without `gamma`, the curve reaches `p_min` at `settle` of the budget."""

    p_max: Fraction = 0.9
    p_min: Annotated[float, Meta(gt=0, le=1)] = 0.0002
    gamma: Positive | None = None
    settle: Annotated[float, Meta(gt=0, le=1)] = 0.5


class Tuning(Settings, frozen=True):
    """What the decoder is tuned for: a weighted mean of F1 scores, less a price for false alarms."""

    enabled: bool = True
    lowest: Annotated[float, Meta(ge=0, le=0.95)] = 0.2  # threshold that may be chosen
    frame: Weight = 1.0
    segment: Weight = 1.0
    onset: Weight = 0.5
    clip: Weight = 0.0
    prompt: Weight = 0.0  # not an F1, but the share of events announced within half a second
    false_alarm: Weight = 0.002  # for each one an hour, in a class, on audio with no events
    merge_s: Seconds = 0.0  # sounds of one class closer than this count as one event


class Distillation(Settings, frozen=True):
    """Distillation from YAMNet."""

    model: str = ""  # the path of its TFLite file
    weight: Weight = 12.0
    every_s: Positive = 0.75


class Start(Settings, frozen=True):
    """A head start for a CRNN's first blocks."""

    blocks: Annotated[int, Meta(ge=0, le=32)] = 0
    model: str = ""  # they are copied from this one; with none, they are fitted to the teacher's layers
    rate: Positive = 0.15  # their share of the learning rate


class Config(Settings, frozen=True):
    model: Architecture
    data: Data = Data()
    scenes: Scenes = Scenes()
    recordings: Recordings = Recordings()
    optimiser: Optimiser = Optimiser()
    sampling: Sampling = Sampling()
    tuning: Tuning = Tuning()
    second: Second = Second()
    teacher: Distillation = Distillation()
    start: Start = Start()
    bank: Annotated[int, Meta(ge=0, le=100_000)] = 2000  # frames kept in the model for `--from`

    def __post_init__(self) -> None:
        if self.optimiser.frames % self.model.step_frames:
            raise ValueError("optimiser.frames must be a multiple of model.chunk")
        if self.start.blocks > (len(self.model.blocks) if isinstance(self.model, Crnn) else 0):
            raise ValueError("start.blocks exceeds the model's blocks")

    @property
    def second_optimiser(self) -> Optimiser:
        return check(asdict(self.optimiser) | self.second.optimiser, Optimiser, "second.optimiser")


def read_config(name_or_file: str | None, changes: Iterable[str] = ()) -> Table:
    """A TOML file or one of the configs that come with sedstream, with KEY=VALUE `changes`."""
    return reduce(merge, map(parse_assignment, changes), _read_table(name_or_file) if name_or_file else {})


def _read_table(name_or_file: str) -> Table:
    folder = Path(str(files("sedstream_configs"))) / "train"
    named = {path.stem: path for path in folder.glob("*.toml")}
    path = Path(name_or_file)
    if not path.is_file() and name_or_file not in named:
        raise SedstreamError(
            f"{name_or_file}: no such file, nor one of the configs {', '.join(sorted(named))}"
        )
    table = read_toml(path if path.is_file() else named[name_or_file])
    if (base := table.pop("extends", None)) is None:
        return table
    if not isinstance(base, str) or base not in named:
        raise SedstreamError(f"{name_or_file}: `extends` takes one of {', '.join(sorted(named))}")
    return merge(_read_table(str(named[base])), table)
