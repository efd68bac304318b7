import json

import numpy as np
import pytest

from kit import RATE, assert_refused, run, tones
from sedstream.audio.wav import write_wav
from sedstream_train.annotations.folder import read_rows
from sedstream_train.data.takes import Span
from sedstream_train.evaluation import counts
from sedstream_train.evaluation.comparisons import from_events, read_reference
from sedstream_train.evaluation.metrics import measure

HEADER = "filename\tonset\toffset\tevent_label\tdetected\n"


def scored(tmp_path, truth, found):
    (tmp_path / "truth.tsv").write_text(HEADER + truth)
    (tmp_path / "found.tsv").write_text(HEADER + found)
    return measure(from_events(read_reference(tmp_path / "truth.tsv"), tmp_path / "found.tsv"))


def test_figures_worked_out_by_hand(tmp_path):
    write_wav(tmp_path / "a.wav", tones([], 36), RATE)
    figures = scored(
        tmp_path,
        "a.wav\t0.07\t2.07\tdog\na.wav\t5\t6\tnone\n",
        "a.wav\t0.17\t2.07\tdog\t0.37\na.wav\t8\t8.5\tdog\t8.1\n",
    )
    assert figures["frame"] == pytest.approx({"f1": 2 * 190 / (300 + 240), "er": (110 + 50) / 300}, abs=1e-4)
    assert figures["segment"] == {"f1": 2 * 3 / (4 + 4), "er": 2 / 4}
    assert figures["event"] == {"f1": 2 * 1 / (2 + 2), "er": 2 / 2}
    assert (figures["false_alarms_per_h"], figures["median_delay_s"]) == (100, 0.3)
    assert figures["classes"]["none"]["event"] == {"f1": 0, "er": 1}


@pytest.mark.parametrize("segment_s", [0.01, 1.0, None], ids=["frame", "segment", "event"])
def test_the_counts_are_those_of_sed_eval_on_whole_files(segment_s):
    rng, labels = np.random.default_rng(0), ["a", "b", "c"]
    onsets = np.sort(rng.uniform(1, 30, 60))
    truth = [Span(on, on + rng.exponential(0.7), str(rng.choice(labels))) for on in onsets]
    found = [
        Span(on + shift, off + shift + rng.exponential(0.2), label if rng.random() < 0.7 else "a")
        for on, off, label in truth
        for shift in rng.normal(0, 0.15, rng.integers(3))
    ]
    if segment_s:
        ours = counts.segment_counts([(truth, found)], segment_s)
        meter = counts.SegmentBasedMetrics(labels, segment_s)
    else:
        ours = counts.event_counts([(truth, found)])
        meter = counts.EventBasedMetrics(labels, t_collar=0.2, percentage_of_length=0.5)
    meter.evaluate(
        *(
            [{"onset": on, "offset": off, "event_label": c} for on, off, c in s]
            for s in (truth, sorted(found))
        )
    )
    assert ours[None]["S" if segment_s else "Nsubs"] > 0
    for label, theirs in ({None: meter.overall} | meter.class_wise).items():
        for name in theirs.keys() & {"Ntp", "Nref", "Nsys", "S", "Nsubs"}:
            assert ours[label][name] == theirs[name]


def test_no_detections_give_0_and_not_nan(tmp_path):
    figures = scored(tmp_path, "a.wav\t1\t2\tdog\nb.wav\n", "")
    assert [figures[kind] for kind in ("frame", "segment", "event")] == [{"f1": 0, "er": 1}] * 3
    assert json.dumps(figures, allow_nan=False)


def test_only_annotated_stretches_are_scored(tmp_path):
    figures = scored(
        tmp_path, "a.wav\t10\t20\tannotated\na.wav\t12\t13\tdog\n", "a.wav\t1\t2\tdog\na.wav\t12\t13\tdog\n"
    )
    assert [figures[kind]["f1"] for kind in ("frame", "segment", "event")] == [1, 1, 1]


def test_a_model_its_table_and_its_exports_all_score_the_same(model_path, tmp_path):
    for folder, label in (("a", "low"), ("b", "high")):
        (tmp_path / "data" / folder).mkdir(parents=True)
        write_wav(tmp_path / "data" / folder / "x.wav", tones([(label, 0.5, 1.5)], 2), RATE)
        (tmp_path / "data" / folder / "x.txt").write_text(f"0.5\t1.5\t{label}\n")
    common = tmp_path / "data", "--model", model_path
    direct = json.loads(run("evaluate", *common, "--json", "--plot", tmp_path / "plots").stdout)
    assert (direct["frame"]["f1"], direct["event"], direct["median_delay_s"]) == (1, {"f1": 1, "er": 0}, 0.04)
    assert (tmp_path / "plots/b/x.png").read_bytes().startswith(b"\x89PNG")
    run("detect", *common, "-o", tmp_path / "e.tsv", "--plot", tmp_path / "found")
    assert (tmp_path / "found/a/x.png").exists()
    assert measure(from_events(read_reference(tmp_path / "data"), tmp_path / "e.tsv")) == direct
    for layout, name in (("audacity", "b/x.txt"), ("raven", "b/x.Table.1.selections.txt")):
        run("detect", *common, "--format", layout, "-o", tmp_path / layout)
        assert [row[1:4] for row in read_rows(tmp_path / layout / name)] == [("high", 0.5, 1.5)]
    assert_refused(run("detect", *common, "--format", "audacity", "-o", tmp_path / "data"), "exists already")


def test_calibrate_raises_only_what_it_must_and_says_when_the_audio_is_short(model_path, tmp_path):
    from sedstream.modelfile import load_model

    faint = tones([("low", 1, 2)], 3) * 0.235
    write_wav(tmp_path / "room.wav", faint, RATE)
    write_wav(tmp_path / "real.wav", tones([("low", 1, 2)], 3), RATE)
    assert run("detect", tmp_path / "room.wav", "--model", model_path).stdout
    result = run(
        "calibrate", model_path, tmp_path / "room.wav", "--false-alarms-per-hour", 1, "-o", tmp_path / "m"
    )
    assert "too short" in result.stderr
    high, low = load_model(tmp_path / "m").header.rules
    assert high.threshold == 0.6 < low.threshold
    assert [
        bool(run("detect", tmp_path / name, "--model", tmp_path / "m").stdout)
        for name in ("room.wav", "real.wav")
    ] == [False, True]
    assert_refused(
        run(
            "calibrate", model_path, tmp_path / "real.wav", "--false-alarms-per-hour", 1, "-o", tmp_path / "n"
        ),
        "'low'",
    )
