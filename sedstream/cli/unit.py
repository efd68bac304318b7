import sys
from importlib.resources import files

import click


@click.command("unit")
@click.argument("part", type=click.Choice(["system", "user", "config"]))
def command(part: str) -> None:
    """Print a systemd unit for this installation, or the config file that the units read.

    \b
    sedstream unit user > ~/.config/systemd/user/sedstream.service
    """
    if part == "config":
        click.echo((files("sedstream_configs") / "daemon.toml").read_text("utf-8"), nl=False)
        return
    text = (files("sedstream_systemd") / part / "sedstream.service").read_text("utf-8")
    python = sys.executable.replace("%", "%%")
    click.echo(text.replace("ExecStart=sedstream ", f'ExecStart="{python}" -P -m sedstream '), nl=False)
