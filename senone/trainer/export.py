"""A model as an ONNX graph that holds its normalisation, splicing and priors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from senone.shards.files import published
from senone.trainer.model import NORM_EPSILON, Model, split_layers

OPSET, IR_VERSION = 18, 9


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, whose inputs are names or constants, and return its output's name."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constant = numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}")
                self.constants.append(constant)
                value = constant.name
            names.append(value)
        name = name or f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name


def _centred(add: _Graph, model: Model) -> str:
    """`speaker_mean` has one row, or by default none, and then the utterance's own is taken."""
    if model.normalize == "none":
        return "features"
    mean = add("ReduceMean", "features", [0])
    if model.normalize == "speaker":
        mean = add("Gather", add("Concat", "speaker_mean", mean, axis=0), [0])
    return add("Sub", "features", mean)


def export_onnx(model: Model, path: Path) -> None:
    add, config, dim = _Graph(), model.config, len(model.mean)
    rows = add("Mul", add("Sub", _centred(add, model), model.mean), model.scale)
    frames = add("Gather", add("Shape", "features"), 0)
    centres = add("Unsqueeze", add("Range", 0, frames, 1), [1])
    context = add("Add", centres, np.arange(-config.context, config.context + 1))
    rows = add("Flatten", add("Gather", rows, add("Clip", context, 0, add("Sub", frames, 1))))
    layers = zip(*split_layers(model.parameters, model.shapes), strict=True)
    for depth, (weight, bias) in enumerate(layers):
        rows = add("Gemm", rows, weight, bias, transB=1)
        if depth < config.layers:
            rows = add(config.activation.capitalize(), rows)
            if config.layer_norm:
                rows = add("LayerNormalization", rows, np.ones_like(bias), epsilon=NORM_EPSILON)
    rows = add("LogSoftmax", rows)
    add("Sub", rows, model.log_priors, name="loglikes")
    add("Exp", rows, name="posteriors")

    def matrix(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [matrix("features", "frames", dim)]
    if model.normalize == "speaker":
        inputs.append(matrix("speaker_mean", "zero_or_one", dim))
        add.constants.append(numpy_helper.from_array(np.zeros((0, dim), "f4"), "speaker_mean"))
    outputs = [matrix(name, "frames", model.states) for name in ("loglikes", "posteriors")]
    exported = helper.make_model(
        helper.make_graph(add.nodes, "senone", inputs, outputs, add.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="senone",
    )
    facts = {"features": model.features, "normalize": model.normalize, "symbols": model.symbols}
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in facts.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    with published(path) as draft:
        draft.write_bytes(exported.SerializeToString())
