"""The whole daemon with the built-in model, on an idle machine.

python benchmarks/daemon.py [start] [latency] [microphone] [many]     all four if none is named
"""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import common  # noqa: F401
import numpy as np
from msgspec.structs import replace

from kit import Processes, Subscriber, eventually, free_address, free_port, is_listening, pcm
from sedstream.audio.demo import demo_scene
from sedstream.audio.wav import write_wav
from sedstream.decoder import Rule
from sedstream.modelfile import Model, load_model, save_model
from servers import SoundServer, chromium

SCENE = pcm(demo_scene().samples[:, 0])
HOP_S, HOP_BYTES = load_model().header.architecture.hop_s, 2 * load_model().header.architecture.hop


def family(process):
    """The daemon, and the processes that hold its microphones."""
    children = [
        pid
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]
    return [Path("/proc", str(pid)) for pid in (process.pid, *children)]


def cpu_s(process):
    return sum(
        sum(map(int, (path / "stat").read_text().split()[13:15])) for path in family(process)
    ) / os.sysconf("SC_CLK_TCK")


def memory_mb(process):
    return (
        sum(int((path / "statm").read_text().split()[1]) for path in family(process))
        * os.sysconf("SC_PAGESIZE")
        / 1e6
    )


def start_daemon(processes, *arguments, **options):
    subscriber = Subscriber(address := free_address())
    daemon = processes.sedstream("listen", "--bind", address, "--device", "cpu", *arguments, **options)
    return daemon, subscriber


def report(title, latencies_s):
    median, p99 = 1000 * np.percentile(latencies_s, [50, 99])
    print(f"{title}: median {median:.2f} ms, p99 {p99:.2f} ms, over {len(latencies_s)} events", flush=True)


def paced(subscriber, writers, seconds, spread=False):
    """Write each hop when it is due, and time each event from the write of the last sample that it needed."""
    written, latencies, began = {}, [], time.monotonic()
    for hop in range(round(seconds / HOP_S)):
        for number, (name, write) in enumerate(writers.items()):
            due = began + HOP_S * (hop + spread * number / len(writers))
            while subscriber.socket.poll(max(0, int(1000 * (due - time.monotonic())))):
                arrived, message = time.monotonic(), subscriber.until()
                if message["type"] != "status":
                    needed = message["source"], round(message["detected"] / HOP_S) - 1
                    latencies.append(arrived - written[needed])
            written[name, hop] = time.monotonic()
            write(SCENE[(hop + 37 * number) * HOP_BYTES % len(SCENE) :][:HOP_BYTES])
    return latencies


def start(processes):
    """From the command to the first status that says that the microphone's audio has been scored."""
    (sound := SoundServer(processes, processes.folder)).start()
    times = []
    for _ in range(7):
        began = time.monotonic()
        daemon, subscriber = start_daemon(processes, env=sound.env)
        subscriber.until(health="ok")
        times.append(time.monotonic() - began)
        daemon.terminate()
        daemon.wait()
    print(f"listening after {np.median(times):.2f} s (median of {len(times)}; slowest {max(times):.2f} s)")


def latency(processes):
    folder, broker, web = processes.folder, free_port(), free_port()
    (folder / "broker.conf").write_text(f"listener {broker} 127.0.0.1\nallow_anonymous true\n")
    processes.start("mosquitto", "-c", folder / "broker.conf")
    eventually(lambda: is_listening(broker))
    extras = "--web-bind", f"127.0.0.1:{web}", "--mqtt", f"mqtt://127.0.0.1:{broker}"
    model = load_model()  # with rules that flicker, for many events to time
    save_model(Model(replace(model.header, rules=(Rule(0.005, 0.005),) * 16), model.graph), folder / "busy")
    cases = {"defaults": (), "journal on disk": ("--state-dir", folder), "dashboard open, MQTT on": extras}
    for title, more in cases.items():
        daemon, subscriber = start_daemon(processes, "-", "--model", folder / "busy", *more)
        subscriber.until(type="status")
        with ExitStack() as stack:
            if more is extras:
                stack.enter_context(chromium(folder / "browser")).get(f"http://127.0.0.1:{web}/")
                time.sleep(3)
            report(title, paced(subscriber, {"stdin": daemon.stdin.write}, 24))
        daemon.kill()


def microphone(processes):
    (sound := SoundServer(processes, processes.folder)).start()
    write_wav(path := processes.folder / "scene.wav", np.tile(demo_scene().samples[:, 0], 2), 16_000)
    daemon, subscriber = start_daemon(processes, env=sound.env)
    subscriber.until(health="ok")
    began, used_s = time.monotonic(), cpu_s(daemon)
    sound.play(path).wait()
    share = (cpu_s(daemon) - used_s) / (time.monotonic() - began)
    print(f"one 48 kHz microphone: {100 * share:.1f}% of a core, {memory_mb(daemon):.0f} MB")
    subscriber.until(position_s=lambda heard_s: heard_s > 30)
    step_s = np.median([status["step_s"] for status in subscriber.of_type("status")])
    print(f"the model and decoder take {1000 * step_s:.2f} ms a tick, which is {step_s / HOP_S:.1%}")


def many(processes, count=100):
    pipes = [processes.folder / f"pipe{number}" for number in range(count)]
    for pipe in pipes:
        os.mkfifo(pipe)
    with ExitStack() as stack:
        writers = {pipe.name: stack.enter_context(pipe.open("r+b", buffering=0)).write for pipe in pipes}
        daemon, subscriber = start_daemon(processes, *pipes)
        subscriber.until(type="status")
        used_s = cpu_s(daemon)
        report(f"{count} sources", paced(subscriber, writers, 30, spread=True))
        dropped_s = sum({m["source"]: m["dropped_s"] for m in subscriber.of_type("status")}.values())
        print(
            f"{dropped_s} s dropped; "
            f"{(cpu_s(daemon) - used_s) / 30:.0%} of a core; {memory_mb(daemon):.0f} MB"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, latency, microphone, many)}
    for name in sys.argv[1:] or parts:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            Processes(Path(folder)) as started,
        ):
            parts[name](started)
