"""The CURVE keys of a daemon and its clients, in files. `zmq.auth` is slow to import, so each use does it."""

import os
import re
import shutil
from pathlib import Path

from sedstream.errors import SedstreamError


def load_key(path: Path, *, secret: bool) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate

    try:
        keys = load_certificate(path)
    except (OSError, ValueError) as error:
        raise SedstreamError(f"{path}: no readable key; `sedstream keygen` makes them") from error
    if any(key is None or len(key) != 40 for key in keys[: 1 + secret]):
        raise SedstreamError(f"{path}: the key is damaged")
    return keys


def make_keys(folder: Path, clients: tuple[str, ...]) -> list[Path]:
    """Make `server/` if it is new, and a folder for each client. No key is ever overwritten."""
    from zmq.auth import create_certificates

    for name in clients:
        if not re.fullmatch(r"\w[\w-]*", name) or name == "server":
            raise SedstreamError(f"{name!r} cannot name a client: use letters, digits, - and _")
        if (folder / name).exists() or clients.count(name) > 1:
            raise SedstreamError(f"{folder / name} exists already, and its keys are left as they are")
    server, mask = folder / "server", os.umask(0o077)
    try:
        (server / "allowed").mkdir(parents=True, exist_ok=True)
        if not (server / "server.key_secret").exists():
            create_certificates(server, "server")
        for name in clients:
            (folder / name).mkdir()
            public, _ = create_certificates(folder / name, "client")
            shutil.move(public, server / "allowed" / f"{name}.key")
            shutil.copy(server / "server.key", folder / name)
    finally:
        os.umask(mask)
    return [server, *(folder / name for name in clients)]
