"""A network's step as one ONNX graph: `encode`, then `recur` scanned over the steps."""

import copy
import logging
import warnings
from collections.abc import Callable

import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript import ir, optimizer
from torch import Tensor, nn
from torch.export import Dim

from sedstream.config import Table
from sedstream.decoder import Rule
from sedstream.modelfile import FORMAT, Header, Model, place_weights
from sedstream.models.network import Network

OPSET = 18


class _Half(nn.Module):
    """One method of a network, as a module that the exporter can trace."""

    def __init__(self, network: Network, method: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.network, self.method = network, method

    def forward(self, chunk: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        return self.method(self.network, chunk, state)


class _OnnxLstm(nn.Module):
    """Stands in for an LSTM as one ONNX node. The exporter would trace it frame by frame, for minutes."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.size = lstm.hidden_size
        gates = [0, 3, 1, 2]  # torch has input, forget, cell, output; ONNX has input, output, forget, cell
        inputs, recurrent, *biases = (
            p.detach().unflatten(0, (4, -1))[gates].flatten(0, 1) for p in lstm.parameters()
        )
        self.weights = nn.ParameterList(weight[None] for weight in (inputs, recurrent, torch.cat(biases)))

    def forward(self, frames: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, hidden, cell = torch.onnx.ops.symbolic_multi_out(
            "LSTM",
            (frames, *self.weights, None, *state),
            {"hidden_size": self.size},
            dtypes=[frames.dtype] * 3,
            shapes=[(frames.shape[0], *state[0].shape), state[0].shape, state[0].shape],
            version=OPSET,
        )
        return outputs.squeeze(1), (hidden, cell)


def _encode(network: Network, hops: Tensor, history: Tensor) -> tuple[Tensor, ...]:
    encoded, features, history = network.encode(hops.flatten(1), history)
    return encoded.transpose(0, 1), features, history  # time first, for the scan


def _fix_shapes(graph: ir.Graph) -> None:
    """Spell each Reshape's target with ONNX's 0 (as the input) and -1 (the rest), where that can be done.

    The exporter computes them at run time, in a quarter of all the nodes.
    """
    for node in list(graph):
        source, result = node.inputs[0] if node.inputs else None, node.outputs[0]
        if node.op_type == "Reshape" and source and source.shape and result.shape:
            target = [
                size
                if isinstance(size, int)
                else 0
                if size.value and (size,) == source.shape[at : at + 1]
                else -1
                for at, size in enumerate(result.shape)
            ]
            if target.count(-1) <= 1:
                shape = ir.Value(
                    name=f"{result.name}/shape", const_value=ir.tensor(target, ir.DataType.INT64)
                )
                graph.register_initializer(shape)
                node.replace_input_with(1, shape)
                node.attributes.pop("allowzero", None)


def _trace(half: _Half, example: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    shapes = [dict.fromkeys(range(tensor.ndim - 1), Dim.DYNAMIC) for tensor in example.values()]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # about the exporter's own internals
        program = torch.onnx.export(
            half.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            optimize=False,  # fusing would rewrite the weights, which torch reads back from the graph
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(
        program.model, onnx_shape_inference=True, input_size_limit=1 << 30, output_size_limit=1 << 30
    )
    _fix_shapes(program.model.graph)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    for part in (*model.graph.node, *model.graph.initializer, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # stack traces, with the paths of the machine that trained
    return model


def _encoder_of(model: Model) -> onnx.ModelProto:
    step = onnx.load_from_string(model.graph)
    del step.graph.node[-1]  # the Scan
    return step


def export_step(network: Network, base: Model | None = None) -> onnx.ModelProto:
    """The graph `(audio, history, memory) -> (scores, features, next_history, next_memory)`.

    Audio is (streams, steps, step), and scores are (steps, streams, frames of a step * classes).
    A `base` has this network's very `encode`, the half that is slow to trace.
    """
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.LSTM):
            network.set_submodule(name, _OnnxLstm(module))
        elif isinstance(module, nn.Hardtanh):
            module.inplace = False  # which the exporter would take apart and put together again, slowly
    history, memory = network.fresh_state(2)
    example = {"audio": torch.zeros(2, 3, network.architecture.step), "history": history}
    outputs = ["encoded", "features", "next_history"]
    model = _encoder_of(base) if base else _trace(_Half(network, _encode), example, outputs)
    recur = _trace(
        _Half(network, type(network).recur),
        {"frame": torch.zeros(2, network.width), "memory": memory},
        ["scores", "next_memory"],
    )
    body = onnx.compose.add_prefix_graph(recur.graph, "recur/")
    body.input.reverse()  # Scan wants the carried value first
    body.output.reverse()
    graph = model.graph
    graph.node.append(
        helper.make_node(
            "Scan", ["memory", "encoded"], ["next_memory", "scores"], body=body, num_scan_inputs=1
        )
    )

    def tensor(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    del graph.input[:], graph.output[:]
    graph.input.append(tensor("audio", "streams", "steps", network.architecture.step))
    graph.output.append(
        tensor("scores", "steps", "streams", network.architecture.step_frames * network.classes)
    )
    graph.output.append(tensor("features", "streams", "mel_frames", network.architecture.features.bands))
    for name, state in (("history", history), ("memory", memory)):
        graph.input.append(tensor(name, "streams", state.shape[1]))
        graph.output.append(tensor(f"next_{name}", "streams", state.shape[1]))
    return model


def to_model(
    network: Network,
    labels: tuple[str, ...],
    rules: tuple[Rule, ...],
    training: Table,
    bank: bytes = b"",
    base: Model | None = None,
) -> Model:
    step = export_step(network.cpu(), base)
    graph = step.SerializeToString()
    weights = {
        name: tensor.numpy() for name, tensor in network.state_dict().items() if tensor.is_floating_point()
    }
    # An LSTM's gates are in another order in ONNX, so torch's own copy rides along unused.
    step.graph.initializer.extend(
        numpy_helper.from_array(array, f"torch/{name}")
        for name, array in weights.items()
        if array.tobytes() not in graph
    )
    graph = step.SerializeToString()
    header = Header(FORMAT, labels, network.architecture, rules, training, place_weights(graph, weights))
    return Model(header, graph, bank=bank)
