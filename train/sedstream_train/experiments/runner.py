"""Running every fold, variant and seed of an experiment, and summing them up."""

import dataclasses
import hashlib
import itertools
import json
import logging
import shutil
import statistics
import time
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from sedstream.config import Settings, Table, check, merge
from sedstream.errors import SedstreamError
from sedstream.outputs.tables import replacing
from sedstream_train.data.catalogue import Entry, catalogue, labels_of
from sedstream_train.evaluation.comparisons import from_model
from sedstream_train.evaluation.metrics import KINDS, Figures, measure
from sedstream_train.experiments.layouts import LAYOUTS, Fold
from sedstream_train.job import Job, train
from sedstream_train.settings import Count, Positive
from sedstream_train.synthesis.writer import write_scenes

log = logging.getLogger(__name__)

UNTUNED = {"tuning": {"enabled": False}, "bank": 0}  # the papers threshold each frame at a half


class Variant(Settings, frozen=True):
    set: dict[str, Any] = {}  # noqa: RUF012 (changes to the config)
    clips: Literal["all", "subset"] = "all"  # that the first stage has strong labels for
    # A second stage: on scenes of all clips, labelled weakly or strongly, or on the same clips again.
    second: Literal["none", "weak", "strong", "same"] = "none"


class Experiment(Settings, frozen=True):
    variants: Annotated[dict[str, Variant], Meta(min_length=1)]
    layout: Literal["split", "tut-sound-events", "tut-synthetic", "dcase2016-task2"] = "split"
    scene: str = ""
    seeds: Count = 1
    subsets: Count = 1  # each class's clips are dealt into so many, and each is a run
    second_scenes: Count = 2200
    second_seconds: Positive = 5.0


def subset(entries: list[Entry], number: int, subsets: int) -> list[Entry]:
    """Every so manyth clip of each class, and all that is not a clip."""
    clips = [[entry for entry in entries if entry.label == label] for label in labels_of(entries)]
    return [entry for entry in entries if entry.role != "clip"] + [
        clip for own in clips for clip in own[number::subsets]
    ]


def _name(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _second_scenes(fold: Fold, job: Job, experiment: Experiment, weak: bool) -> list[Entry]:
    """The same scenes whichever labels they come with."""
    folder = job.work / f"scenes-{_name(fold.train, job.config, experiment, job.seed, weak)}"
    if not (folder / "events.tsv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_scenes(
            fold.train,
            job.config,
            folder,
            experiment.second_scenes,
            experiment.second_seconds,
            job.seed,
            weak=weak,
        )
    return catalogue(folder)


def _run(fold: Fold, job: Job, experiment: Experiment, variant: Variant, number: int) -> Figures:
    result = (
        job.work
        / f"{_name(fold, job.config, job.minutes, job.steps, job.seed, experiment, variant, number)}.json"
    )
    if not result.exists():
        entries = subset(fold.train, number, experiment.subsets) if variant.clips == "subset" else fold.train
        later = entries if variant.second == "same" else []
        if variant.second in ("weak", "strong"):
            later = _second_scenes(fold, job, experiment, variant.second == "weak")
        model = train(
            entries,
            dataclasses.replace(job, started=time.monotonic()),
            validate_on=fold.validation,
            later=later,
        )
        figures = measure(from_model(fold.test, model, "cpu"))
        with replacing(result) as file:
            json.dump({kind: figures[kind] for kind in KINDS}, file)
    return json.loads(result.read_text())


def run_experiment(data: Path, job: Job, chosen: tuple[str, ...] = ()) -> Figures:
    """For each variant: the mean and deviation over runs, a run being the mean of the folds."""
    if "experiment" not in job.config:
        raise SedstreamError("the config has no [experiment] table")
    experiment = check(job.config["experiment"], Experiment, "[experiment]")
    if unknown := set(chosen) - set(experiment.variants):
        raise SedstreamError(f"no variant {unknown.pop()!r}; there are {', '.join(experiment.variants)}")
    folds = LAYOUTS[experiment.layout](data, experiment.scene)
    results: Figures = {}
    for name in chosen or experiment.variants:
        variant, runs = experiment.variants[name], []
        for seed, number in itertools.product(range(experiment.seeds), range(experiment.subsets)):
            own = dataclasses.replace(
                job,
                config=merge(merge(UNTUNED, job.config), variant.set),
                seed=seed * experiment.subsets + number,
            )
            scored = []
            for at, fold in enumerate(folds, start=1):
                log.info(
                    "\n%s: run %d of %d, fold %d of %d",
                    name,
                    own.seed + 1,
                    experiment.seeds * experiment.subsets,
                    at,
                    len(folds),
                )
                scored.append(_run(fold, own, experiment, variant, number))
            runs.append(scored)
        results[name] = {
            kind: {
                rate: _spread([statistics.mean(f[kind][rate] for f in run) for run in runs])
                for rate in ("f1", "er")
            }
            for kind in KINDS
        }
    return results


def _spread(values: list[float]) -> Table:
    deviation = round(statistics.stdev(values), 4) if len(values) > 1 else None
    return {
        "mean": round(statistics.mean(values), 4),
        "std": deviation,
        "runs": [round(value, 4) for value in values],
    }


def summary(results: Figures) -> str:
    width, columns = max(map(len, results)), list(itertools.product(KINDS, ("f1", "er")))
    lines = [" " * width + "".join(f"{kind} {rate.upper()}".rjust(16) for kind, rate in columns)]
    for name, row in results.items():
        cells = [row[kind][rate] for kind, rate in columns]
        texts = [
            f"{cell['mean']:.3f}" + ("" if cell["std"] is None else f" ± {cell['std']:.3f}") for cell in cells
        ]
        lines.append(name.ljust(width) + "".join(text.rjust(16) for text in texts))
    return "\n".join(lines)
