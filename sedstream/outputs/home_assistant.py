"""Binary sensors for Home Assistant, through MQTT discovery."""

import json
import re
import time
from importlib.metadata import version

from paho.mqtt.client import MQTTMessage

from sedstream.messages import EventMessage, StatusMessage
from sedstream.outputs.mqtt import Mirror

DEAF_S = 300.0  # of digital silence; a noise gate gives shorter ones


def identifier(name: str) -> str:
    """Only the characters that discovery allows, and different for different names."""
    return re.sub(r"[^a-zA-Z0-9_]", lambda found: f"-{ord(found[0]):x}-", name)


class HomeAssistant:
    def __init__(self, url: str, node: str, hold_s: float, prefix: str, ca_file: str) -> None:
        self._node, self._hold_s, self._prefix = node, hold_s, prefix
        self._root = f"sedstream/{identifier(node)}"
        self._version = version("sedstream")
        self._labels: dict[str, set[str]] = {}
        self._sounded: dict[str, float] = {}
        self._topics = Mirror(url, ca_file, f"sedstream-{identifier(node)}", f"{self._root}/availability")
        self._topics.start(
            {f"{prefix}/status": self._on_status, f"{self._root}/+/availability": self._on_source}
        )

    def event(self, message: EventMessage) -> None:
        state = self._topic(message.source, message.label, "state")
        if message.offset is None:
            self._topics.set(self._topic(message.source, "availability"), "online")  # first
            self._topics.set(state, "ON")
        else:
            self._topics.set_later(state, "OFF", self._hold_s)

    def status(self, message: StatusMessage) -> None:
        source, now = message.source, time.monotonic()
        if message.health != "silent":
            self._sounded[source] = now
        if self._labels.get(source) != message.thresholds.keys():
            self._describe_source(source, list(message.thresholds))
        deaf = now - self._sounded.setdefault(source, now) > DEAF_S
        hearing = message.health in ("ok", "silent")
        self._topics.set(self._topic(source, "problem"), "ON" if deaf else "OFF")
        self._topics.set(self._topic(source, "availability"), "online" if hearing else "offline")

    def close(self) -> None:
        self._topics.close()

    def _on_status(self, message: MQTTMessage) -> None:
        if message.payload == b"online" and not message.retain:  # Home Assistant has restarted
            self._topics.resend()

    def _on_source(self, message: MQTTMessage) -> None:
        if message.retain:  # a source of an earlier run, unless this run has it too
            self._topics.set_default(message.topic, "offline")

    def _topic(self, *parts: str) -> str:
        return "/".join([self._root, *map(identifier, parts)])

    def _config_topic(self, source: str, part: str) -> str:
        node = f"sedstream_{identifier(self._node)}"
        return f"{self._prefix}/binary_sensor/{node}/{identifier(source)}--{part}/config"

    def _describe_source(self, source: str, labels: list[str]) -> None:
        problem = self._topic(source, "problem")
        self._describe(
            source, "problem", "No sound", problem, device_class="problem", entity_category="diagnostic"
        )
        for label in labels:
            self._topics.set_default(state := self._topic(source, label, "state"), "OFF")
            name = label.replace("_", " ").capitalize()
            self._describe(source, f"class_{identifier(label)}", name, state, device_class="sound")
        for label in self._labels.get(source, set()) - set(labels):  # an empty config removes the sensor
            self._topics.set(self._config_topic(source, f"class_{identifier(label)}"), "")
        self._labels[source] = set(labels)

    def _describe(self, source: str, part: str, name: str, state_topic: str, **more: str) -> None:
        device = f"sedstream_{identifier(self._node)}--{identifier(source)}"
        config = {
            "name": name,
            "unique_id": f"{device}--{part}",
            "state_topic": state_topic,
            "availability": [{"topic": self._topic(*parts, "availability")} for parts in ((), (source,))],
            "availability_mode": "all",
            "device": {
                "identifiers": [device],
                "name": f"{self._node} {source}",
                "model": "sedstream",
                "sw_version": self._version,
            },
        }
        self._topics.set(self._config_topic(source, part), json.dumps(config | more))
