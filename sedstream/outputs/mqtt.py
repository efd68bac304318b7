"""Retained MQTT topics that a broker is made to hold.

The loop only says what each topic should hold. A thread sends what differs from what the broker has,
so a quiet hour sends nothing, and any restart is mended by sending it all again.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from sedstream.errors import SedstreamError

log = logging.getLogger(__name__)

PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 30

Watcher = Callable[[mqtt.MQTTMessage], None]


class Mirror:
    """The topic `availability` holds `online` while we are connected, and `offline` otherwise."""

    def __init__(self, url: str, ca_file: str, name: str, availability: str) -> None:
        self._availability = availability
        self._changed = threading.Condition()
        self._wanted: dict[str, str] = {}
        self._unsent: dict[str, None] = {}  # an ordered set of topics
        self._later: dict[str, tuple[float, str]] = {}  # when each topic changes, and to what
        self._watched: list[str] = []
        self._connected = self._closing = self._complained = False
        self._client = self._connect(url, ca_file, name)
        self._thread = threading.Thread(target=self._send, name="mqtt", daemon=True)

    def start(self, watchers: Mapping[str, Watcher]) -> None:
        """Each watcher gets the messages that match its topic filter."""
        self._watched = list(watchers)
        for pattern, watcher in watchers.items():
            self._client.message_callback_add(pattern, lambda _, __, message, call=watcher: call(message))  # type: ignore[misc]
        self._thread.start()
        self._client.loop_start()

    def set(self, topic: str, payload: str) -> None:
        with self._changed:
            self._later.pop(topic, None)
            if self._wanted.get(topic) != payload:
                self._wanted[topic], self._unsent[topic] = payload, None
                self._changed.notify()

    def set_default(self, topic: str, payload: str) -> None:
        with self._changed:
            if topic not in self._wanted:
                self.set(topic, payload)

    def set_later(self, topic: str, payload: str, delay_s: float) -> None:
        """Unless it is set meanwhile. Closing does not wait out the delay."""
        with self._changed:
            self._later[topic] = time.monotonic() + delay_s, payload
            self._changed.notify()

    def resend(self) -> None:
        """We come online last, so that nobody shows a state from before."""
        with self._changed:
            self._wanted.pop(self._availability, None)
            self._unsent = dict.fromkeys(self._wanted)
            self._connected = True
            self.set(self._availability, "online")

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(0.7)

    def _connect(self, url: str, ca_file: str, name: str) -> mqtt.Client:
        client = mqtt.Client(CallbackAPIVersion.VERSION2, name)
        try:
            parts = urlsplit(url)
            client.connect_async(parts.hostname or "", parts.port or PORTS[parts.scheme], KEEPALIVE_S)
            if parts.scheme not in PORTS or parts.path.strip("/") or parts.fragment or parts.query:
                raise ValueError
        except (KeyError, ValueError):  # whose text could repeat part of the password
            raise SedstreamError(
                "the broker must be mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT], percent-encoded"
            ) from None
        if parts.username:
            password = (
                unquote(parts.password) if parts.password else os.environ.get("SEDSTREAM_MQTT_PASSWORD")
            )
            client.username_pw_set(unquote(parts.username), password)
        if parts.scheme == "mqtts":
            try:
                client.tls_set(ca_file or None)
            except OSError as error:
                raise SedstreamError(f"{ca_file}: not a readable certificate") from error
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = self._on_connect
        doubt = ", or its certificate is not trusted" * (parts.scheme == "mqtts")
        client.on_connect_fail = lambda *_: self._lost(f"it cannot be reached{doubt}")
        client.on_disconnect = lambda *_: self._lost("the connection closed")
        return client

    def _on_connect(
        self, client: mqtt.Client, _data: object, _flags: object, reason: ReasonCode, _more: object
    ) -> None:
        if reason.is_failure:
            return self._lost(str(reason).lower())
        log.info("connected to the MQTT broker")
        self._complained = False
        client.subscribe([(pattern, 0) for pattern in self._watched])
        return self.resend()

    def _lost(self, reason: str) -> None:
        self._connected = False
        if not self._complained and not self._closing:
            log.warning("no MQTT broker: %s; trying again until it is back", reason)
        self._complained = True

    def _send(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                if not (self._unsent and self._connected) and not self._closing:
                    soonest = min((at for at, _ in self._later.values()), default=time.monotonic() + 60)
                    self._changed.wait(soonest - time.monotonic())
                batch = self._take_unsent()  # first, so that a payload is sent however soon the next is due
                closing = self._closing
                now = math.inf if closing else time.monotonic()
                for topic, (at, payload) in list(self._later.items()):
                    if at <= now:
                        self.set(topic, payload)
                batch += self._take_unsent()
            for topic, payload in batch:  # QoS 0: paho would replay stale states after a reconnection
                self._client.publish(topic, payload, retain=True)
        self._client.publish(self._availability, "offline", retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def _take_unsent(self) -> list[tuple[str, str]]:
        topics, self._unsent = self._unsent if self._connected else {}, {}
        return [(topic, self._wanted[topic]) for topic in topics]
