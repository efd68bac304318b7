"""Running a command or calling a URL for an event. The event is always data, never part of a shell line."""

import base64
import http.client
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime
from urllib.parse import unquote, urlsplit

import msgspec

from sedstream.errors import SedstreamError
from sedstream.messages import EventMessage

log = logging.getLogger(__name__)

RETRY_WAITS_S = (1, 4, 15)


class CoolDown:
    """Lets one event of a class through in any `seconds`, by when it sounded and not when it got here."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: dict[tuple[str, str], float] = {}

    def allows(self, event: EventMessage) -> bool:
        sounded, key = datetime.fromisoformat(event.time).timestamp(), (event.label, event.type)
        if key in self._last and abs(sounded - self._last[key]) < self._seconds:
            return False
        self._last[key] = sounded
        return True


def run_command(command: str, event: EventMessage, timeout_s: float) -> None:
    """The event is JSON on stdin, and SEDSTREAM_LABEL and the like in the environment."""
    fields = msgspec.structs.asdict(event).items()
    variables = {
        f"SEDSTREAM_{key.upper()}": "" if value is None else str(value).replace("\0", "")
        for key, value in fields
    }
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        env=os.environ | variables,
        start_new_session=True,
    ) as process:
        try:
            process.communicate(msgspec.json.encode(event) + b"\n", timeout_s)
        except subprocess.TimeoutExpired:
            log.warning("the command took over %g s for event %s, and was stopped", timeout_s, event.id)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode > 0:
        log.warning("the command exited with status %d for event %s", process.returncode, event.id)


class Webhook:
    """POSTs each event as JSON. Its URL is often a secret, so it is never logged or redirected."""

    def __init__(self, url: str, timeout_s: float) -> None:
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            if not parts.hostname or not url.isascii() or " " in url:
                raise ValueError
            self._connection = kind(
                parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme], timeout=timeout_s
            )
        except (KeyError, ValueError):
            raise SedstreamError("--webhook takes an http:// or https:// URL, percent-encoded") from None
        self._path = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
        self._headers = {"Content-Type": "application/json"}
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def send(self, event: EventMessage) -> None:
        for wait_s in (*RETRY_WAITS_S, None):
            try:
                with closing(self._connection) as connection:
                    connection.request("POST", self._path, msgspec.json.encode(event), self._headers)
                    status = connection.getresponse().status
            except (OSError, http.client.HTTPException) as error:
                status, problem = 503, type(error).__name__
            else:
                problem = f"status {status}"
            if status < 300:
                return
            if wait_s is None or (status < 500 and status != 429):
                log.error("the webhook did not take event %s (%s)", event.id, problem)
                return
            log.warning("the webhook failed (%s); trying again in %g s", problem, wait_s)
            time.sleep(wait_s)
