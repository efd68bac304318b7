import time
from pathlib import Path
from typing import Literal

import click

from sedstream.cli import options


@click.command("train")
@click.argument("data", type=options.PATH)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The model file to write.",
)
@click.option(
    "--from", "base", metavar="MODEL", help="Teach this model the new sounds; `default` is the built-in one."
)
@options.config
@options.changes
@options.minutes
@options.steps
@options.seed
@options.training_device
@click.option("--resume", is_flag=True, help="Go on from where a killed run of this command stopped.")
@click.option("--curves", type=options.PATH, metavar="FILE", help="Draw the learning curves in this PNG.")
def command(
    data: Path,
    output: Path,
    base: str | None,
    config: str | None,
    changes: tuple[str, ...],
    minutes: float | None,
    steps: int | None,
    seed: int,
    device: Literal["auto", "cpu", "cuda"],
    resume: bool,
    curves: Path | None,
) -> None:
    """Train a model on DATA: a folder of clips for each class, or recordings with annotations.

    With no budget from --minutes, --steps or the config, it trains for 10 minutes.
    """
    started = time.monotonic()
    if minutes and steps:
        raise click.UsageError("give --minutes or --steps, not both")
    if base and (minutes or resume or curves or device == "cuda"):
        raise click.UsageError(
            "--from takes a minute on the CPU, with no --minutes, --resume, --curves or GPU"
        )
    from sedstream.engine.backends import resolve_device
    from sedstream.modelfile import load_model
    from sedstream_train.settings import read_config

    table = read_config(config, changes)
    taught = load_model(base, with_bank=True) if base else None
    from sedstream_train.job import Job, train_folder

    work = output.with_name(f"{output.name}.sedstream-work")
    job = Job(work, table, minutes, steps, seed, resolve_device(device), resume, started)
    train_folder(data, output, job, taught, curves)
