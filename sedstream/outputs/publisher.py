"""The daemon's two ZeroMQ sockets: messages out, and replays on request."""

import sqlite3

import msgspec
import zmq

from sedstream.messages import Message, ReplayRequest
from sedstream.outputs.journal import Journal
from sedstream.transport import Socket

_BY_NAME = (b"scores/", b"features/")
_SUBSCRIBE = b"\x01"
MAX_REQUESTS = 64  # between two ticks, so that no client can hold up detection


class Publisher:
    def __init__(self, publisher: Socket, requests: Socket, journal: Journal, node: str) -> None:
        self.sockets = publisher, requests
        self._journal, self._node = journal, node
        self.frames_wanted: set[bytes] = set()

    def send(self, message: Message) -> None:
        """Never waits: ZeroMQ drops what a stalled subscriber has no room for."""
        self.sockets[0].send(message.topic, zmq.SNDMORE)
        self.sockets[0].send(msgspec.json.encode(message))

    def wants(self, topic: bytes) -> bool:
        """Whether anyone has asked for these frames by name."""
        return any(map(topic.startswith, self.frames_wanted))

    def take_subscriptions(self) -> bool:
        """Note who wants frames, and return whether anyone new has subscribed."""
        joined = False
        for frames in _waiting(self.sockets[0], MAX_REQUESTS):
            subscribes, prefix = frames[0].startswith(_SUBSCRIBE), frames[0][1:]
            joined |= subscribes
            if prefix.startswith(_BY_NAME):  # only the last to leave a topic is reported
                (self.frames_wanted.add if subscribes else self.frames_wanted.discard)(prefix)
        return joined

    def answer_request(self) -> None:
        """A relay asks all of its daemons, so a request for another node gets no answer."""
        for *envelope, body in _waiting(self.sockets[1], 1):
            try:
                request = msgspec.json.decode(body, type=ReplayRequest)
                if request.node != self._node:
                    continue
                reply = msgspec.json.encode(self._journal.replay(request))
            except (msgspec.MsgspecError, UnicodeError, RecursionError, sqlite3.Error) as error:
                reply = msgspec.json.encode({"error": str(error)})
            self.sockets[1].send_multipart([*envelope, reply])


def _waiting(socket: Socket, most: int) -> list[list[bytes]]:
    messages: list[list[bytes]] = []
    while len(messages) < most and socket.poll(0):
        messages.append(socket.recv_multipart())
    return messages
