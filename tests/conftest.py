import tempfile

import pytest
from hypothesis import settings

from kit import Processes, Subscriber, free_address, tone_model
from sedstream.modelfile import save_model
from servers import SoundServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tones.model"
    save_model(tone_model(), path)
    return path


@pytest.fixture(scope="session")
def odd_model_path(tmp_path_factory):
    """Another rate, a hop that is no round time, and labels that mean something to other programs."""
    path = tmp_path_factory.mktemp("models") / "odd.model"
    save_model(tone_model(44_100, 485, ("=HIGH()", "lo/w \x1b[2J<b>")), path)
    return path


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def listen(processes, model_path):
    """Starts a daemon on the tone model, and returns it with a subscriber that is already connected."""
    subscribers = []

    def start(*arguments, address=None, model=model_path, **options):
        address = address or free_address()
        subscribers.append(subscriber := Subscriber(address))
        chosen = ("--model", model) if model else ()
        daemon = processes.sedstream(
            "listen", "--bind", address, "--json", "--device", "cpu", *chosen, *arguments, **options
        )
        daemon.address = address
        subscriber.until(type="status")
        return daemon, subscriber

    yield start
    for subscriber in subscribers:
        subscriber.socket.close()


@pytest.fixture
def sound(processes):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short, for its socket's path
        yield SoundServer(processes, home)
