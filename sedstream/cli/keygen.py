from pathlib import Path

import click

from sedstream.cli import options


@click.command("keygen")
@click.argument("folder", type=options.PATH)
@click.argument("clients", nargs=-1, required=True, metavar="CLIENT...")
def command(folder: Path, clients: tuple[str, ...]) -> None:
    """Make the keys that let each CLIENT, and nobody else, subscribe over a network.

    Run it again to add clients. Delete FOLDER/server/allowed/CLIENT.key to shut one out.
    The daemon reads the list when it starts.
    """
    from sedstream.keys import make_keys

    server, *made = make_keys(folder, clients)
    click.echo(f"On the daemon's machine:\n  sedstream listen --bind tcp://0.0.0.0:5556 --keys {server}")
    for path in made:
        click.echo(
            f"Move {path} to its client, and run:\n  sedstream subscribe tcp://HOST:5556 --keys {path.name}"
        )
