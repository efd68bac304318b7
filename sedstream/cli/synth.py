from pathlib import Path

import click

from sedstream.cli import options


@click.command("synth")
@click.argument("data", type=options.PATH)
@click.option(
    "-o", "--output", required=True, type=options.PATH, help="A new folder for the scenes and their labels."
)
@click.option("--scenes", type=click.IntRange(1), default=100, show_default=True)
@click.option(
    "--seconds", type=click.FloatRange(0.1, 3600), default=10.0, show_default=True, help="Of a scene."
)
@options.config
@options.changes
@options.seed
@click.option("--weak", is_flag=True, help="Write each scene's classes without their times.")
def command(
    data: Path,
    output: Path,
    scenes: int,
    seconds: float,
    config: str | None,
    changes: tuple[str, ...],
    seed: int,
    weak: bool,
) -> None:
    """Mix labelled scenes from DATA, a folder of clips for each class, as training does."""
    from sedstream_train.data.catalogue import catalogue
    from sedstream_train.settings import read_config
    from sedstream_train.synthesis.writer import write_scenes

    write_scenes(catalogue(data), read_config(config, changes), output, scenes, seconds, seed, weak=weak)
