"""A model file is data: a stranger's can be refused, and can do nothing."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sedstream import Detector, SedstreamError
from sedstream.modelfile import BUILT_IN, MAX_BYTES, load_model, save_model


def rewritten(source, target, header=lambda header: None, graph=lambda graph: None):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as copy:
        fields, proto = (
            json.loads(original.read("model.json")),
            onnx.load_from_string(original.read("step.onnx")),
        )
        header(fields)
        graph(proto.graph)
        copy.writestr("model.json", json.dumps(fields))
        copy.writestr("step.onnx", proto.SerializeToString())
    return target


def test_damage_anywhere_is_refused_or_harmless(model_path, tmp_path):
    data, original = model_path.read_bytes(), load_model(model_path)
    for at in [*range(0, len(data), len(data) // 40), *range(len(data) - 140, len(data))]:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]):
            (tmp_path / "m").write_bytes(damaged)
            try:
                loaded = load_model(tmp_path / "m")
            except SedstreamError:
                continue
            assert (loaded.header, loaded.graph) == (original.header, original.graph)


@pytest.mark.parametrize(
    ("change", "device", "reason"),
    [
        (lambda h: h.update(format=2), "cpu", "newer sedstream"),
        (lambda h: h.update(labels=["a", "a"]), "cpu", "must differ"),
        (lambda h: h.update(labels=list(map(str, range(1001)))), "cpu", "1000"),
        (lambda h: h.update(labels=["a"], rules=h["rules"][:1]), "cpu", "does not score its labels"),
        (lambda h: h["architecture"].update(hidden=2048), "eager", "do not fit"),
        (lambda h: h["weights"]["classifier.bias"].update(offset=10**9), "cpu", "damaged"),
    ],
)
def test_a_header_that_lies(model_path, tmp_path, change, device, reason):
    with pytest.raises(SedstreamError, match=reason):
        Detector.load(rewritten(model_path, tmp_path / "m", header=change), device=device)


def test_an_oversized_member_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", b" " * (MAX_BYTES["model.json"] + 1))
    with pytest.raises(SedstreamError, match="over the limit"):
        load_model(tmp_path / "m")


@pytest.mark.parametrize("location", ["weights.bin", "{folder}/weights.bin", "../..{folder}/weights.bin"])
def test_a_graph_cannot_read_other_files(model_path, tmp_path, monkeypatch, location):
    def externalise(graph):
        tensor = max(graph.initializer, key=lambda tensor: len(tensor.raw_data))
        (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, location.format(folder=tmp_path))
        tensor.ClearField("raw_data")

    monkeypatch.chdir(tmp_path)
    path = rewritten(model_path, tmp_path / "m", lambda header: header.update(weights={}), externalise)
    with pytest.raises(SedstreamError, match="cannot be run"):
        Detector.load(path, device="cpu")


def test_a_graph_cannot_take_unbounded_memory(model_path, tmp_path):
    def inflate(graph):
        graph.initializer.append(numpy_helper.from_array(np.array([3 << 28]), "three_gigabytes"))
        graph.node.append(helper.make_node("ConstantOfShape", ["three_gigabytes"], ["huge"]))
        graph.output.append(helper.make_tensor_value_info("huge", onnx.TensorProto.FLOAT, None))

    with pytest.raises(SedstreamError, match=r"cannot be run.*memory"):
        Detector.load(rewritten(model_path, tmp_path / "m", graph=inflate), device="cpu")


def test_a_failed_save_leaves_nothing_behind(model_path, tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(SedstreamError, match="taken"):
        save_model(load_model(model_path), tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_model_holds_no_paths_of_the_machine_that_made_it(model_path):
    for path in (model_path, BUILT_IN):
        assert b'File "' not in path.read_bytes()
        assert b"site-packages" not in path.read_bytes()
