"""Each publisher's layout, as a small copy with tones in place of its audio."""

import json

import pytest

from kit import run, tones
from sedstream.audio.wav import write_wav
from sedstream.errors import SedstreamError
from sedstream_train.experiments import runner
from sedstream_train.experiments.layouts import LAYOUTS
from sedstream_train.job import Job
from sedstream_train.settings import read_config

TRUTH = [("low", 0.2, 0.6), ("high", 2.6, 2.9)]
ROWS = [f"{onset}\t{offset}\t{label}\n" for label, onset, offset in TRUTH]
SMALL_CRNN = [
    "model.blocks=[{channels=4, pool=40}]",
    "model.hidden=4",
    "optimiser.frames=64",
    "optimiser.batch=2",
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        write_wav(path, tones(content, 3, 44_100), 44_100)


def sound_events(root, scene):
    root /= "TUT-sound-events-development"
    names = [f"audio/{scene}/a00{number}.wav" for number in range(4)]
    for fold, held in enumerate(names, start=1):
        put(root / held, TRUTH)
        put(root / f"evaluation_setup/{scene}_fold{fold}_test.txt", f"{held}\t{scene}\n")
        for part, chosen in (("train", set(names) - {held}), ("evaluate", [held])):
            rows = [f"{name}\t{scene}\t{row}" for name in sorted(chosen) for row in ROWS]
            put(root / f"evaluation_setup/{scene}_fold{fold}_{part}.txt", "".join(rows))


@pytest.fixture
def trained(monkeypatch, model_path):
    """Every run trains for real. Exporting is slow, so the tone model is scored in its place."""
    from sedstream.modelfile import load_model

    records = []
    monkeypatch.setattr(
        "sedstream_train.job.to_model",
        lambda network, labels, rules, record, bank: (
            records.append((network.architecture, record)) or load_model(model_path)
        ),
    )
    return records


@pytest.mark.parametrize(
    ("name", "scene"),
    [("tut2016-home", "home"), ("tut2016-residential", "residential_area"), ("tut2017", "street")],
)
def test_the_folds_of_tut_sound_events(tmp_path, name, scene):
    sound_events(tmp_path, scene)
    plan = read_config(name)["experiment"]
    folds = LAYOUTS[plan["layout"]](tmp_path, plan["scene"])
    assert [[entry.path.stem for entry in fold.test] for fold in folds] == [
        [f"a00{number}"] for number in range(4)
    ]
    assert all(
        len(fold.train) == 3 and fold.test[0] not in fold.train and len(fold.test[0].spans) == 2
        for fold in folds
    )
    with pytest.raises(SedstreamError, match="park_fold1_train"):
        LAYOUTS[plan["layout"]](tmp_path, "park")


def test_all_folds_variants_and_seeds_run_once(tmp_path, trained):
    sound_events(tmp_path / "data", "street")
    job = Job(
        tmp_path / "work", read_config("tut2017", [*SMALL_CRNN, "experiment.seeds=2"]), steps=1, resume=True
    )
    results = runner.run_experiment(tmp_path / "data", job)
    assert list(results) == ["Baseline", "modBaseline", "Proposed"]
    assert results["Proposed"]["segment"]["f1"] == {"mean": 1, "std": 0, "runs": [1, 1]}
    settings = [
        (model.feedback, record["config"]["optimiser"]["clip_norm"], record["seed"])
        for model, record in trained
    ]
    assert settings == [
        (*variant, seed)
        for variant in (("none", 0), ("none", 0.5), ("soft", 0.5))
        for seed in (0, 1)
        for _ in range(4)
    ]
    assert runner.run_experiment(tmp_path / "data", job) == results
    assert len(trained) == 24
    assert "1.000 ± 0.000" in runner.summary(results)


def test_the_command_on_tut_synthetic(tmp_path):
    root = tmp_path / "TUT-SED-synthetic-2016"
    for number in range(5):
        put(root / f"audio/mix-{number}.wav", TRUTH)
        put(root / f"meta/mix-{number}.txt", "".join(ROWS))
    for part, numbers in (("train+validate", range(4)), ("validate", [3]), ("test", [4])):
        put(root / f"evaluation_setup/{part}.txt", "".join(f"audio/mix-{number}.wav\n" for number in numbers))
    (fold,) = LAYOUTS["tut-synthetic"](tmp_path, "")
    assert [[entry.path.stem[-1] for entry in part] for part in (fold.train, fold.validation, fold.test)] == [
        list("012"),
        ["3"],
        ["4"],
    ]
    changes = [f"--set={change}" for change in (*SMALL_CRNN, "experiment.seeds=1", "optimiser.epochs=2")]
    result = run(
        "experiment", "tut-synthetic2016", ".", *changes, "--variant", "Proposed", "--json", cwd=tmp_path
    )
    assert 0 <= json.loads(result.stdout)["Proposed"]["frame"]["f1"]["mean"] <= 1
    assert [path.name for path in tmp_path.iterdir()] == [root.name]


def test_methods_i_to_iv_on_dcase_2016_task_2(tmp_path, trained):
    root = tmp_path / "data/dcase2016_task2_train_dev"
    for label in ("low", "high"):
        for number in range(4):
            put(root / f"dcase2016_task2_train/{label}{number:03}.wav", [(label, 0.1, 0.5)])
    for folder in (root / "dcase2016_task2_dev", tmp_path / "data/dcase2016_task2_test_public"):
        put(folder / "sound/x_ebr_0_nec_1_poly_0.wav", TRUTH)
        put(folder / "annotation/x_ebr_0_nec_1_poly_0.txt", "".join(ROWS))
    (fold,) = LAYOUTS["dcase2016-task2"](tmp_path / "data", "")
    assert [entry.stretch for entry in fold.train if entry.role == "background"] == [
        pytest.approx((0.9, 2.3))
    ]
    halves = [
        {entry.path.stem for entry in runner.subset(fold.train, number, 2) if entry.label}
        for number in (0, 1)
    ]
    assert halves == [{"high000", "high002", "low000", "low002"}, {"high001", "high003", "low001", "low003"}]
    changes = "model.hidden=4 optimiser.batch=2 optimiser.epochs=1 scenes.count=4"
    changes += " experiment.subsets=1 experiment.second_scenes=2"
    table = read_config("dcase2016-task2", [*changes.split(), "experiment.variants.i.set.scenes.count=8"])
    runner.run_experiment(tmp_path / "data", Job(tmp_path / "work", table, resume=True))
    assert [[curve[-1]["step"] for curve in record["curves"]] for _, record in trained] == [
        [4],
        [2],
        [2, 10],
        [2, 10],
    ]
