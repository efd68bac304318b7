import logging
import signal
from contextlib import suppress
from pathlib import Path

import click

from sedstream.cli import options

log = logging.getLogger(__name__)


@click.command("relay")
@click.argument("daemons", nargs=-1, required=True, metavar="ADDRESS...")
@click.option("--bind", default="tcp://127.0.0.1:5556", show_default=True, help="Where to publish.")
@options.server_keys
@options.insecure
@click.option(
    "--client-keys",
    type=options.PATH,
    multiple=True,
    metavar="FOLDER",
    help="For reaching the daemons: once for all of them, or once for each, in order.",
)
def command(
    daemons: tuple[str, ...], bind: str, keys: str | None, insecure: bool, client_keys: tuple[Path, ...]
) -> None:
    """Join the daemons at each ADDRESS into one. Each daemon needs its own --node."""
    from sedstream.daemon.relay import relay
    from sedstream.transport import serve

    if len(client_keys) not in (0, 1, len(daemons)):
        raise click.UsageError("give --client-keys once, or once for each ADDRESS")
    if bind in daemons:
        raise click.UsageError(f"a relay cannot read its own address, {bind}; choose another with --bind")
    each = client_keys if len(client_keys) > 1 else [client_keys[0] if client_keys else None] * len(daemons)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serve(bind, Path(keys) if keys else None, insecure) as sockets:
        log.info("relaying %d daemons to %s", len(daemons), bind)
        relay(*sockets, list(zip(daemons, each, strict=True)))
