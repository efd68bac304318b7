"""Many daemons behind one address."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import zmq

from sedstream.transport import Socket, connect, replay_address


def relay(publisher: Socket, requests: Socket, daemons: Sequence[tuple[str, Path | None]]) -> None:
    """Pass messages down and requests up, until interrupted. Each daemon is an address and client keys."""
    context = publisher.context
    feeds, askers = context.socket(zmq.XSUB), []
    for address, keys in daemons:
        connect(feeds, address, keys)
        askers.append(asker := context.socket(zmq.DEALER))
        asker.immediate = True  # queue nothing for a daemon that is down
        connect(asker, replay_address(address), keys)

    steering, control = context.socket(zmq.PAIR), context.socket(zmq.PAIR)
    steering.bind("inproc://relay")
    control.connect("inproc://relay")
    proxy = threading.Thread(target=zmq.proxy_steerable, args=(feeds, publisher, None, control), daemon=True)
    proxy.start()
    try:
        _pass_requests(requests, askers)
    finally:
        steering.send(b"TERMINATE")
        proxy.join()


def _pass_requests(requests: Socket, askers: list[Socket]) -> None:
    """Every daemon gets every request, and only the node that it names answers."""
    poller = zmq.Poller()
    for socket in (requests, *askers):
        poller.register(socket, zmq.POLLIN)
    while True:
        for socket, _ in poller.poll():
            frames = socket.recv_multipart()
            for onward in askers if socket is requests else [requests]:
                with suppress(zmq.Again):
                    onward.send_multipart(frames, zmq.NOBLOCK)
