"""ZeroMQ addresses, connecting and binding, as the daemon, the relay and the client share them."""

import errno
import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import zmq

from sedstream.errors import SedstreamError
from sedstream.keys import load_key

INSIDE = "inproc://messages"  # for subscribers in the daemon's own process
LINGER_MS = 500
QUEUE_MESSAGES = 10_000  # for one subscriber; past this ZeroMQ drops, and the subscriber asks for a replay
MAX_REQUEST_BYTES = 4096

Socket = zmq.Socket[bytes]

_TCP = re.compile(r"tcp://(?P<host>[^/]+):(?P<port>\d{1,5})")


def replay_address(address: str) -> str:
    """Where the request socket lies: on the next port, or beside an ipc path."""
    if address.startswith("ipc://"):
        return f"{address}.replay"
    if not (tcp := _TCP.fullmatch(address)) or not 0 < int(tcp["port"]) < 65535:
        raise SedstreamError(f"{address!r} is not an address such as tcp://127.0.0.1:5556 or ipc:///run/sed")
    return f"tcp://{tcp['host']}:{int(tcp['port']) + 1}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def connect(client: Socket, address: str, keys: Path | None) -> Socket:
    """`keys` holds `server.key` and `client.key_secret`."""
    client.linger, client.rcvhwm, client.ipv6 = 0, QUEUE_MESSAGES, "[" in address
    # To notice a peer that lost power. ZeroMQ's own heartbeat aborts the process if it fires on a closed
    # connection whose queue is full.
    client.tcp_keepalive, client.tcp_keepalive_cnt = 1, 3
    client.tcp_keepalive_idle = client.tcp_keepalive_intvl = 5
    if keys:
        client.curve_serverkey, _ = load_key(keys / "server.key", secret=False)
        client.curve_publickey, client.curve_secretkey = load_key(keys / "client.key_secret", secret=True)
    try:
        client.connect(address)
    except zmq.ZMQError as error:
        raise SedstreamError(f"cannot connect to {address}: {zmq.strerror(error.errno or 0)}") from error
    return client


def hang_up(client: Socket, address: str) -> None:
    """Before connecting again: ZeroMQ does so by itself after anything but a refused handshake."""
    with suppress(zmq.ZMQError):  # it may not know the address
        client.disconnect(address)


@contextmanager
def serve(address: str, keys: Path | None, insecure: bool) -> Iterator[tuple[Socket, Socket]]:
    """A bound publisher and request socket. `keys` holds `server.key_secret` and `allowed/*.key`."""
    replay = replay_address(address)
    tcp = _TCP.fullmatch(address)
    if tcp and not is_loopback(tcp["host"]) and not keys and not insecure:
        raise SedstreamError(
            f"{address} would tell anyone on the network what is heard: "
            "give --keys (see `sedstream keygen`), or --insecure"
        )
    with ExitStack() as stack:
        context = zmq.Context()
        stack.callback(context.term)  # which waits for each thread to close its own sockets
        publisher, requests = (stack.enter_context(context.socket(kind)) for kind in (zmq.XPUB, zmq.ROUTER))
        publisher.xpub_verbose, publisher.sndhwm = True, QUEUE_MESSAGES
        requests.sndhwm = 16  # pages that a client asked for and does not read
        if keys:
            from zmq.auth.thread import ThreadAuthenticator

            _, secret = load_key(keys / "server.key_secret", secret=True)
            guard = ThreadAuthenticator(context)
            guard.start()
            stack.callback(guard.stop)
            guard.configure_curve(location=keys / "allowed")
            for server in (publisher, requests):
                server.curve_server, server.curve_secretkey = True, secret
        for server, endpoint in ((publisher, address), (requests, replay)):
            server.linger, server.maxmsgsize, server.ipv6 = LINGER_MS, MAX_REQUEST_BYTES, "[" in address
            _bind(server, endpoint.replace("//localhost:", "//127.0.0.1:"))
        publisher.bind(INSIDE)
        yield publisher, requests


def _bind(server: Socket, address: str) -> None:
    try:
        if address.startswith("ipc://"):  # ZeroMQ would silently take a live path over
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(address.removeprefix("ipc://")) == 0:
                    raise zmq.ZMQError(errno.EADDRINUSE)
        server.bind(address)
    except (zmq.ZMQError, OSError) as error:
        advice = "; is sedstream running already? Choose another with --bind" * (
            error.errno == errno.EADDRINUSE
        )
        reason = zmq.strerror(error.errno) if error.errno else error
        raise SedstreamError(f"cannot listen on {address}: {reason}{advice}") from error
