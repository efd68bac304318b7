import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import CORPUS, needs_corpus
from sedstream.errors import SedstreamError
from sedstream_train.annotations.folder import read_rows
from sedstream_train.annotations.records import Row
from sedstream_train.annotations.tables import read_table
from sedstream_train.data.catalogue import catalogue
from sedstream_train.data.takes import Span

CLEAN = [Row("a.wav", "dog bark", 1.5, 63.25), Row("b.wav"), Row("c.wav", "cat", 0.0, 2.0)]
BESIDE = [Row("", "dog bark", 1.5, 63.25), Row("", "cat", 70.0, 72.0)]
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "filename\tonset\toffset\tevent_label\n"
            "a.wav\t1.5\t63.25\tdog bark\nb.wav\t\t\t\nc.wav\t0\t2\tcat\n",
            CLEAN,
        ),
        (
            "\ufeffFile Name;ONSET;Offset;Label\r\na.wav;1,5;63,25;dog bark\r\n"
            ";;;\r\nb.wav\r\n\r\nc.wav;0;2;cat",
            CLEAN,
        ),
        (
            'My notes, May\n\nlabel, file, start (s), end (s)\n"dog bark", a.wav, 0:01.5, 1:03.25\n'
            ",b.wav\ncat,c.wav,0,0:00:02",
            CLEAN,
        ),
        ("file,start_ms,duration_ms,class\na.wav,1500,61750,dog bark\nb.wav,,,\nc.wav,0,2000,cat", CLEAN),
        ("a.wav\tstreet\t1.5\t63.25\tdog bark\tm\ta001\nb.wav\tstreet\nc.wav\tstreet\t0\t2\tcat\n", CLEAN),
        ("b.wav\nc.wav\t0\t2\tcat\n", CLEAN[1:]),
        ("1.5\t63.25\tdog bark\n\\\t100.0\t900.0\n70,0\t72,0\tcat\n", BESIDE),
        ("Garden\n1,5;63,25;dog bark\n70;72;cat\n", BESIDE),
        (
            RAVEN + "Bird\n1\tWaveform 1\t1\t1.5\t63.25\t0\t9\tdog bark\n"
            "1\tSpectrogram 1\t1\t1.5\t63.25\t0\t9\tdog bark\n"
            "2\tSpectrogram 1\t1\t70\t72\t0\t9\tcat\n",
            BESIDE,
        ),
        (RAVEN + "Begin File\tFile Offset (s)\tSpecies\n1\tS\t1\t600\t602\t0\t9\tc.wav\t0\tcat\n", CLEAN[2:]),
        ("filename\tevent_labels\na.wav\tdog,cat\n", [Row("a.wav", "dog"), Row("a.wav", "cat")]),
        ("onset,offset,label\n1,2,'=A1\n1,2,'tis", [Row("", "=A1", 1, 2), Row("", "'tis", 1, 2)]),
        ("", []),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, rows):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert read_rows(tmp_path / "t.txt") == rows


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("onset,offset,label\n1,2,a\n3,soon,b", "line 3: 'soon' is not a time"),
        ("onset,offset,label\n\n2,1,a", "line 3: .*from 2 s to 1 s"),
        ("onset,offset,label\n1,,a", "line 2: .*both"),
        ("onset,offset,label\n1,5,2,5,a", "line 2: more cells"),
        ("1\t2\ta\n3\t4\n", "line 2: .*no label"),
        ("1\t2\ta\nx\t4\tb\n", "line 2: expected"),
        ("n/a\t2\ta\n3\t4\tb\n", "line 1: expected"),
        ("1,5,2,5,a\n", "line 1: .*decimal commas"),
        ('1\t2\t"a\n3\t4\tb\n', "line 1: .*quot"),
        ("file,start at,until,label\na.wav,1,2,x", "line 1: no column of onsets"),
        ("onset,offset,what\n1,2,a", "line 1: no column of labels"),
        ("onset,offset,label\n1,2,caf\udce9", "not UTF-8"),
    ],
)
def test_faults_name_the_file_line_and_cause(tmp_path, text, reason):
    (tmp_path / "t.csv").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(SedstreamError, match=f"t.csv.*{reason}"):
        read_rows(tmp_path / "t.csv")


labels = st.text("abcé鳥 -_", min_size=1, max_size=8).map(lambda text: " ".join(text.split())).filter(bool)
events = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**5), labels), min_size=1, max_size=6)


@given(
    events,
    st.sampled_from(["\t.", ",.", ";,", "\t,"]),
    st.booleans(),
    st.sampled_from(["", "Title\n\n"]),
    st.booleans(),
)
def test_every_spelling_of_a_table_reads_the_same(rows, marks, clock, title, headed):
    def spell(ms):
        return (f"{ms // 60_000}:{ms % 60_000 / 1000:06.3f}" if clock else str(ms / 1000)).replace(
            ".", marks[1]
        )

    lines = [["Onset", "Offset", "Label"]] * headed + [
        [spell(on), spell(on + length), label] for on, length, label in rows
    ]
    read = read_table(title + "\n".join(map(marks[0].join, lines)), "t")
    assert [(round(r.onset * 1000), round((r.offset - r.onset) * 1000), r.label) for r in read] == rows


@given(
    st.lists(
        st.sampled_from(
            ["onset", "offset", "label", "file", "length", "a.wav", "1", "2.5", "1e999", *'\t\t,;\n\n"\\:\0']
        )
    )
)
def test_any_text_is_read_or_refused_cleanly(pieces):
    with suppress(SedstreamError):
        assert all(
            row.onset is None or 0 <= row.onset <= row.offset for row in read_table("".join(pieces), "t")
        )


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.tsv").open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(SedstreamError, match="at most 200 MB"):
        read_rows(tmp_path / "t.tsv")


def folder_with(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return {
        (entry.path.relative_to(tmp_path).as_posix(), entry.stretch[0]): entry
        for entry in catalogue(tmp_path)
    }


def test_a_folder_with_every_kind_of_label(tmp_path, caplog):
    task = {"data": {"audio": "/data/upload/1/0a1b2c3d-studio.wav"}}
    task["annotations"] = [{"result": [{"value": {"start": 1, "end": 2, "labels": ["owl"]}}]}]
    audio = "may/x june/x quiet weak studio long forgotten background/room owl/clip"
    entries = folder_with(
        tmp_path,
        {f"{name}.wav": "" for name in audio.split()}
        | {
            "may/x.txt": "1\t3\tdog\n2\t4\tdog\n",
            "june/x.Table.1.selections.txt": RAVEN + "Species\n1\tS\t1\t5\t6\t0\t9\tcat\n",
            "all.tsv": "filename\tevent_labels\nC:\\audio\\quiet.WAV\t\nweak.mp3\tcat,dog\ngone.wav\tcat\n",
            "export.json": json.dumps([task]),
            "long.txt": "10\t20\tannotated\n12\t13\tdog\n50\t60\tAnnotated\n",
            "README.txt": "Recorded in May.",
        },
    )
    assert entries["may/x.wav", 0].spans == (Span(1, 4, "dog"),)
    assert entries["june/x.wav", 0].spans == (Span(5, 6, "cat"),)
    assert entries["studio.wav", 0].spans == (Span(1, 2, "owl"),)
    assert (entries["quiet.wav", 0].role, entries["quiet.wav", 0].spans) == ("recording", ())
    assert (entries["weak.wav", 0].role, entries["weak.wav", 0].tags) == ("weak", ("cat", "dog"))
    assert [entries["long.wav", start].stretch for start in (10, 50)] == [(10, 20), (50, 60)]
    assert [entries[name, 0].role for name in ("background/room.wav", "owl/clip.wav")] == [
        "background",
        "clip",
    ]
    assert len(entries) == 9
    assert [re.search(r"\w+\.wav", record.message)[0] for record in caplog.records] == [
        "gone.wav",
        "forgotten.wav",
    ]


def test_a_name_that_fits_two_recordings_is_not_guessed(tmp_path):
    with pytest.raises(SedstreamError, match="could be"):
        folder_with(tmp_path, {"a/x.wav": "", "b/x.wav": "", "e.tsv": "x.wav\t1\t2\tdog"})


@needs_corpus
@pytest.mark.parametrize(
    ("name", "events", "files"),
    [
        ("audacity.txt", 46, 1),
        ("audacity-with-frequencies.txt", 18, 1),
        ("raven.Table.1.selections.txt", 198, 1),
        ("raven-empty.Table.1.selections.txt", 0, 0),
        ("label-studio.json", 18, 18),
        ("spreadsheet.csv", 8, 1),
        ("dcase2016-task2.txt", 33, 1),
        ("tut-sound-events-2017.txt", 40, None),
        ("desed-strong.tsv", 59, None),
        ("desed-weak.tsv", 0, 39),
    ],
)
def test_real_files(name, events, files):
    rows = read_rows(CORPUS / "annotations" / name)
    assert sum(row.onset is not None for row in rows) == events
    assert files in (None, len({row.filename for row in rows}))
    assert sum(not row.label for row in rows) == (4 if name == "desed-strong.tsv" else 0)
    assert not any(row.label == "street" or "," in row.label or "upload" in row.filename for row in rows)


@needs_corpus
def test_a_real_raven_row_with_no_label_is_reported():
    with pytest.raises(SedstreamError, match="line 11: the event has no label"):
        read_rows(CORPUS / "annotations/raven-short-rows.Table.1.selections.txt")
