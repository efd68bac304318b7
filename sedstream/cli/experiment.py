import json
from pathlib import Path
from typing import Literal

import click

from sedstream.cli import options


@click.command("experiment")
@click.argument("config")
@click.argument("data", type=options.PATH)
@options.changes
@click.option("--variant", "variants", multiple=True, help="Run only this variant. Repeatable.")
@options.minutes
@options.steps
@options.training_device
@click.option(
    "--work", type=options.PATH, help="Keep progress here, and go on from it.  [default: a temporary folder]"
)
@options.as_json
def command(
    config: str,
    data: Path,
    changes: tuple[str, ...],
    variants: tuple[str, ...],
    minutes: float | None,
    steps: int | None,
    device: Literal["auto", "cpu", "cuda"],
    work: Path | None,
    as_json: bool,
) -> None:
    """Train and score every fold, variant and seed that CONFIG describes, on the data set in DATA.

    CONFIG is a file, or one of: feedback, weak, tut2016-home, tut2016-residential, tut2017,
    tut-synthetic2016, dcase2016-task2.
    """
    if minutes and steps:
        raise click.UsageError("give --minutes or --steps, not both")
    from tempfile import TemporaryDirectory

    from sedstream.engine.backends import resolve_device
    from sedstream_train.settings import read_config

    table = read_config(config, changes)
    from sedstream_train.experiments.runner import run_experiment, summary
    from sedstream_train.job import Job

    with TemporaryDirectory(prefix=".sedstream-", dir=".") as scratch:  # /tmp may be held in memory
        job = Job(work or Path(scratch), table, minutes, steps, device=resolve_device(device), resume=True)
        results = run_experiment(data, job, variants)
    click.echo(json.dumps(results) if as_json else summary(results))
