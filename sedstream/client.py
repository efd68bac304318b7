"""A subscriber that delivers each event once and in order, fetching what ZeroMQ dropped."""

import logging
import os
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import msgspec
import zmq

from sedstream.follower import Follower, Lost, Numbered
from sedstream.messages import DEFAULT_ADDRESS, EventMessage, Replay, ReplayRequest, StatusMessage
from sedstream.transport import QUEUE_MESSAGES, Socket, connect, hang_up, replay_address

log = logging.getLogger(__name__)

REPLY_S = 2.0
ATTEMPTS = 3  # unanswered requests to a daemon that is still publishing
SILENCE_S = 4.0  # a daemon sends a status every second
PATIENCE_S = 3.0  # before saying that no daemon is there


class _UnansweredError(Exception):
    pass


def _redial(socket: Socket, address: str) -> None:
    hang_up(socket, address)
    socket.connect(address)


class _Connection:
    """The two sockets, and the messages that cannot be delivered until a daemon answers."""

    def __init__(self, context: zmq.Context[Socket], address: str, keys: Path | None) -> None:
        self.requests = connect(context.socket(zmq.REQ), replay_address(address), keys)
        self.requests.req_relaxed = self.requests.req_correlate = True
        self.requests.sndtimeo = 0
        self._address = address
        self.messages = connect(context.socket(zmq.SUB), address, keys)
        self.messages.subscribe(b"event/")
        self.messages.subscribe(b"status/")
        self.backlog: deque[Numbered] = deque()
        self.held: dict[str, list[Numbered]] = {}
        self.failures: dict[str, int] = {}

    def next_message(self) -> Numbered:
        if not self.backlog:
            fresh = self._receive()
            self.backlog.extend([*self.held.pop(fresh.node, []), fresh])
        return self.backlog.popleft()

    def hold(self, message: Numbered) -> None:
        """Set a node's messages aside until it sends a new one: a dead daemon may return with its journal."""
        waiting = [message, *self.backlog]
        while len(waiting) < 10 * QUEUE_MESSAGES and self.messages.poll(0):
            waiting.append(self._receive())
        self.held[message.node] = [other for other in waiting if other.node == message.node]
        self.backlog = deque(other for other in waiting if other.node != message.node)
        for node in {other.node for other in self.backlog}:
            self.backlog.extendleft(reversed(self.held.pop(node, [])))

    def _receive(self) -> Numbered:
        while True:
            while not self.messages.poll(round(1000 * SILENCE_S)):
                _redial(self.messages, self._address)
                _redial(self.requests, replay_address(self._address))
            topic, *_, body = self.messages.recv_multipart()
            try:
                if topic.startswith(b"event/"):
                    return msgspec.json.decode(body, type=EventMessage)
                return msgspec.json.decode(body, type=StatusMessage)
            except msgspec.MsgspecError as error:
                log.warning("skipped a message that is not sedstream's: %s", error)

    def ask(self, request: ReplayRequest) -> Replay | None:
        """None once the node has been seen alive, and not answering, several times over."""
        try:
            self.requests.send(msgspec.json.encode(request))
        except zmq.Again:
            _redial(self.requests, replay_address(self._address))
        if self.requests.poll(round(1000 * REPLY_S)):
            with suppress(msgspec.MsgspecError):  # an error report, which counts as no answer
                replay = msgspec.json.decode(self.requests.recv(), type=Replay)
                self.failures.pop(request.node, None)
                return replay
        self.failures[request.node] = self.failures.get(request.node, 0) + 1
        if self.failures[request.node] < ATTEMPTS:
            raise _UnansweredError
        return None


def subscribe(
    address: str = DEFAULT_ADDRESS,
    *,
    since: float | None = None,
    cursor: str | os.PathLike[str] | None = None,
    keys: str | os.PathLike[str] | None = None,
) -> Generator[EventMessage | Lost, None, None]:
    """Follow a daemon or a relay for ever, through its restarts.

    `since` is a Unix time to start from. `cursor` names a file that keeps the position, so that the
    next call goes on from there: a message counts as dealt with once the next one is asked for.
    `keys` is a client folder from `sedstream keygen`.
    """
    context = zmq.Context()
    try:
        connection = _Connection(context, address, Path(keys) if keys else None)
        follower = Follower(connection.ask, since, Path(cursor) if cursor else None)
        if not connection.messages.poll(round(1000 * PATIENCE_S)):
            advice = "" if since is None else ". `subscribe --state-dir FOLDER` reads history with no daemon"
            log.warning("nothing from %s yet (no daemon, or other keys); still waiting%s", address, advice)
        while True:
            message = connection.next_message()
            try:
                yield from follower.accept(message)
            except _UnansweredError:
                connection.hold(message)
    finally:
        context.destroy()
