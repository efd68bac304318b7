"""Many daemons behind one address."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import zmq

from sedstream.transport import Socket, connect, hang_up, replay_address

log = logging.getLogger(__name__)

REDIAL_S = 4.0
REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


def relay(publisher: Socket, requests: Socket, daemons: Sequence[tuple[str, Path | None]]) -> None:
    """Pass messages down and requests up, until interrupted. Each daemon is an address and client keys."""
    with ExitStack() as stack:

        def new(kind: int) -> Socket:
            socket = stack.enter_context(publisher.context.socket(kind))
            socket.linger = 0
            socket.immediate = kind == zmq.DEALER  # queue no request for a daemon that is down
            return socket

        publisher.xpub_verboser = True  # XSUB counts subscriptions, so it must hear of each that ends
        feeds, askers = new(zmq.XSUB), [new(zmq.DEALER) for _ in daemons]
        watchers = [stack.enter_context(asker.get_monitor_socket(REFUSALS)) for asker in askers]
        steering, control = new(zmq.PAIR), new(zmq.PAIR)
        steering.bind("inproc://relay")
        control.connect("inproc://relay")
        unconnected, reported = set(range(len(daemons))), set[int]()
        while True:
            for at in unconnected:
                address, keys = daemons[at]
                for socket, endpoint in ((askers[at], replay_address(address)), (feeds, address)):
                    hang_up(socket, endpoint)
                    connect(socket, endpoint, keys)
            with _proxy(feeds, publisher, steering, control):
                unconnected = _pass_requests(requests, askers, watchers)
            for at in unconnected - reported:
                log.warning("%s refuses the keys; trying again until it takes them", daemons[at][0])
            reported |= unconnected


@contextmanager
def _proxy(feeds: Socket, publisher: Socket, steering: Socket, control: Socket) -> Iterator[None]:
    """A thread owns `feeds` and `publisher` meanwhile. While none does, messages wait in their queues."""
    thread = threading.Thread(target=zmq.proxy_steerable, args=(feeds, publisher, None, control), daemon=True)
    thread.start()
    try:
        yield
    finally:
        steering.send(b"TERMINATE")
        thread.join()


def _pass_requests(requests: Socket, askers: list[Socket], watchers: list[Socket]) -> set[int]:
    """Every daemon gets every request, and only the node that it names answers.

    It returns a while after a daemon refuses a handshake, with the numbers of all that have.
    """
    poller = zmq.Poller()
    for socket in (requests, *askers, *watchers):
        poller.register(socket, zmq.POLLIN)
    refused, end = set[int](), math.inf
    while time.monotonic() < end:
        for socket, _ in poller.poll(round(1000 * REDIAL_S) if refused else None):
            frames = socket.recv_multipart()
            if socket in watchers:
                refused.add(watchers.index(socket))
                end = min(end, time.monotonic() + REDIAL_S)
                continue
            for onward in askers if socket is requests else [requests]:
                with suppress(zmq.Again):
                    onward.send_multipart(frames, zmq.NOBLOCK)
    return refused
