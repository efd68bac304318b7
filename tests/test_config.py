import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sedstream.config import check, parse_assignment
from sedstream.daemon.settings import Daemon, Source, parse_sources, read_settings
from sedstream.errors import SedstreamError

EXAMPLE = Path(__file__).parents[1] / "configs" / "daemon.toml"


def test_every_line_of_the_example_works_when_uncommented(tmp_path):
    (tmp_path / "d.toml").write_text(re.sub(r"^# (?=\w+ = |\[)", "", EXAMPLE.read_text(), flags=re.MULTILINE))
    settings = read_settings(tmp_path / "d.toml", {"rate": 22_050})
    assert list(settings.sources) == ["kitchen", "porch", "radio"]
    assert [source.rate for source in settings.sources.values()] == [22_050, 22_050, 8_000]
    assert (settings.model, settings.state_dir) == ("default", str(tmp_path / "state"))
    assert list(read_settings(EXAMPLE, {}).sources) == ["mic"]


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "d.toml").write_bytes('\ufeffnode = "küche"\r\n[sources.a]\r\ninput = "mic"\r\n'.encode())
    assert read_settings(tmp_path / "d.toml", {}).node == "küche"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("modle = 'x'", "unknown key `modle`"),
        ("[sources.a]\ninput = 'mic'\nchanel = 1", "unknown key `chanel`"),
        ("thresholds = { dog = 1.5 }", "<= 1"),
        ("bind = ", "not TOML"),
        ("".join(f"sources.s{n}.input = 'mic'\n" for n in range(1001)), "1000"),
        ("#" * (2 << 20), "at most 1 MB"),
        ("sources.a.input = '-'\nsources.b.input = '-'", "only one source"),
    ],
    ids=range(7),
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, reason):
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(SedstreamError, match=f"d.toml: .*{reason}"):
        read_settings(tmp_path / "d.toml", {})


def test_sources_on_the_command_line():
    sources = parse_sources(
        ("mic", "mic:USB#2", "hall=mic:1", "rtsp://a:b@cam/x?y=1", "rtsp://cam:554/z", "-", "x/y.wav")
    )
    assert list(sources) == ["mic", "USB-2", "hall", "cam", "cam-2", "stdin", "y"]
    assert sources["USB-2"] == {"input": "mic:USB", "channel": 2}
    with pytest.raises(SedstreamError, match="two sources"):
        parse_sources(("a=mic", "a=-"))


@given(
    st.text("/?#@:=&", max_size=3),
    st.sampled_from(["rtsp://u:{}@cam/x", "http://cam/x?password={}", "rtsp://cam/pw={}"]),
)
def test_no_part_of_a_password_becomes_a_name(symbols, url):
    for password in (f"secret{symbols}secret", f"secret{symbols}"):
        assert "secret" not in Source(url.format(password)).default_name


values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["input", "rate", "a", ""]), inner)
    ),
)


@given(st.dictionaries(st.sampled_from(Daemon.__struct_fields__), values, max_size=3))
def test_any_table_is_accepted_or_refused_cleanly(table):
    with suppress(SedstreamError):
        assert isinstance(check(table, Daemon, "test"), Daemon)


def test_assignments():
    assert parse_assignment("a.b=[1, 2]") == {"a": {"b": [1, 2]}}
    assert parse_assignment("model.feedback=none") == {"model": {"feedback": "none"}}
