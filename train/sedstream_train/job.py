"""`sedstream train` from end to end: labelled files in, a model out."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import torch

from sedstream.architecture import Crnn
from sedstream.config import Table
from sedstream.errors import SedstreamError
from sedstream.modelfile import Model, save_model
from sedstream_train.data.catalogue import NO_LABELS, Entry, catalogue, labels_of, seed_weak_classes
from sedstream_train.data.split import split
from sedstream_train.data.store import Sound, decode_all
from sedstream_train.data.supply import training_draw, validation_set
from sedstream_train.defaults import complete_config
from sedstream_train.evaluation.scoring import score_takes
from sedstream_train.evaluation.tuning import tune
from sedstream_train.export import to_model
from sedstream_train.report import progress_display, show_data, show_result, silence
from sedstream_train.settings import Config
from sedstream_train.teaching.bank import fill_bank
from sedstream_train.teaching.teach import teach
from sedstream_train.trainers import team
from sedstream_train.trainers.loop import Budget, Trainer
from sedstream_train.trainers.stages import Course

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 10.0
# Kept back from a time budget: seconds to export, more for each layer, and a share of the validation audio.
EXPORT_S, EXPORT_LAYER_S, TUNING_SHARE = 13.0, 0.5, 0.005
MAX_WEAK_S = 120.0  # a weakly labelled recording is one sequence


@dataclass(frozen=True)
class Job:
    work: Path  # holds decoded audio and checkpoints
    config: Table = field(default_factory=dict)
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    device: str = "cpu"
    resume: bool = False
    started: float = field(default_factory=time.monotonic)


def train_folder(
    data: Path, output: Path, job: Job, base: Model | None = None, curves: Path | None = None
) -> Model:
    """The work folder is kept until the model is written, so that a killed run can resume."""
    with team.joined(job.device):
        if team.rank():
            silence()
        if base and team.size() > 1:
            raise SedstreamError("--from runs in one process, not under torchrun")
        if base:
            entries = seed_weak_classes(catalogue(data))
            model = teach(base, entries, job.work / "audio", job.config, job.steps, job.seed)
        else:
            model = train(catalogue(data), job)
        team.from_leader(lambda: save_model(model, output))
        team.in_turn(lambda: shutil.rmtree(job.work, ignore_errors=True))
        if curves and not team.rank():
            from sedstream_train.evaluation.plots import plot_curves  # matplotlib takes a while

            plot_curves(model.header.training["curves"], curves)
    if not base:
        show_result(model)
    log.info("wrote %s; try it with: sedstream listen --model %s", output, output)
    return model


def train(
    entries: list[Entry], job: Job, *, validate_on: Sequence[Entry] = (), later: Sequence[Entry] = ()
) -> Model:
    """`validate_on` replaces the usual split. `later` entries join in the second stage, as weak ones do."""
    torch.set_flush_denormal(True)
    if not labels_of(entries):
        raise SedstreamError(NO_LABELS)
    entries = seed_weak_classes(entries)
    config = complete_config(job.config, entries)
    model = config.model

    def decode(some: Sequence[Entry]) -> list[Sound]:
        return team.in_turn(lambda: decode_all(list(some), job.work / "audio", model.rate_hz, model.step))

    first = decode([entry for entry in entries if entry.role != "weak"])
    second = decode([*later, *(entry for entry in entries if entry.role == "weak")])
    skipped = len(entries) + len(later) - len(first) - len(second)
    if long := [sound for sound in second if sound.entry.role == "weak" and sound.seconds > MAX_WEAK_S]:
        raise SedstreamError(
            f"{long[0].entry.path}: a weak label may cover {MAX_WEAK_S:.0f} s; split the file, or give times"
        )
    if not labels_of([sound.entry for sound in first]):
        raise SedstreamError("none of the labelled audio could be read")
    first, held_out = (first, decode(validate_on)) if validate_on else split(first, config.data)
    labels = labels_of([sound.entry for sound in first + second + held_out])
    show_data(first + second, held_out, labels, skipped, config)
    validation = validation_set(held_out, config)
    takes = validation.timed + validation.bare

    layers = len(model.blocks) + len(model.context) if isinstance(model, Crnn) else 2 * model.layers
    reserve_s = EXPORT_S + EXPORT_LAYER_S * layers
    reserve_s += TUNING_SHARE * sum(len(take.audio) for take in takes) / model.rate_hz
    draw = training_draw(first, config)
    with progress_display() as report:
        course = Course(config, labels, validation, job.work, job.seed, job.device, job.resume, report)
        stages = course.run(first, draw, second, _budget(job, config, reserve_s))

    def finish() -> Model:
        network = stages[-1].best
        rules, figures = tune(score_takes(network, takes), validation, labels, model.hop_s, config.tuning)
        record = _record(job, config, stages) | {"validation": figures}
        return to_model(network, labels, rules, record, fill_bank(network, draw, config.bank))

    return team.from_leader(finish)


def _budget(job: Job, config: Config, reserve_s: float) -> Budget | None:
    if job.steps:
        return Budget(job.steps)
    if (config.optimiser.steps or config.optimiser.epochs) and not job.minutes:
        return None
    return Budget(None, job.started + 60 * (job.minutes or DEFAULT_MINUTES) - reserve_s)


def _record(job: Job, config: Config, stages: list[Trainer]) -> Table:
    """How the model was made. It names no file, since a model may be shared."""
    settings = msgspec.to_builtins(config)
    del settings["model"]
    settings["teacher"]["model"] = Path(config.teacher.model).name
    settings["start"]["model"] = Path(config.start.model).name
    frames = team.size() * sum(stage.step * stage.settings.batch * stage.settings.frames for stage in stages)
    return {
        "config": settings,
        "seed": job.seed,
        "steps": sum(stage.step for stage in stages),
        "hours_heard": round(frames * config.model.hop_s / 3600, 2),
        "curves": [
            [{name: round(value, 5) for name, value in point.items()} for point in stage.curve]
            for stage in stages
        ],
    }
