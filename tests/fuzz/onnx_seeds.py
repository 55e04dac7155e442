"""Write the fuzzer's seeds to a folder: the standard's small node tests, and the models of strop's tests.

Changing bytes rarely makes a number longer and leaves the file whole, so each comes also with odd numbers.
"""

import random
import sys
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "python"))

import onnx_dynamic
import onnx_microsoft
from onnx_standard import node_cases

MOST_BYTES = 4096
ODD_COPIES = 6
ODD_NUMBERS = [0, 1, 2, 3, 5, -1, -2, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 1 - 2**63]

choose = random.Random(0).choice


def copy_of(model):
    return onnx.load_from_string(model.SerializeToString())


def with_constant_parameters(model, inputs):
    for port, value in list(zip(model.graph.input, inputs, strict=False))[1:]:
        if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    return model


def change_attribute(graph):
    for attribute in choose(graph.node).attribute:
        if attribute.HasField("g"):
            change_attribute(attribute.g)
        elif choose([True, False]):
            attribute.i = choose(ODD_NUMBERS)
            attribute.ints[: choose([1, 1, 2])] = [choose(ODD_NUMBERS)]


def change_constant(graph):
    for tensor in graph.initializer:
        values = onnx.numpy_helper.to_array(tensor).copy()
        if values.size and values.dtype.kind in "iuf" and choose([True, False]):
            values.flat[choose(range(values.size))] = np.array(choose(ODD_NUMBERS)).astype(values.dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def change_shape(graph):
    for port in graph.input:
        sizes = port.type.tensor_type.shape.dim
        change = choose(["none", "none", "free", "odd", "shorter", "longer"]) if sizes else "none"
        if change == "free":
            choose(sizes).dim_param = choose("nm")
        elif change == "odd":
            choose(sizes).dim_value = choose(ODD_NUMBERS)
        elif change == "shorter":
            sizes.pop()
        elif change == "longer":
            sizes.add(dim_value=2)


def models():
    for case in node_cases():
        yield with_constant_parameters(copy_of(case.model), case.data_sets[0][0])
        yield case.model
    for module in (onnx_dynamic, onnx_microsoft):
        yield from (build()[0] for build in module.CASES.values())


def seeds():
    for model in (model for model in models() if model.ByteSize() <= MOST_BYTES):
        yield model
        for _ in range(ODD_COPIES):
            odd = copy_of(model)
            with np.errstate(over="ignore"):
                choose([change_attribute, change_constant, change_shape])(odd.graph)
            yield odd


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(dict.fromkeys(model.SerializeToString() for model in seeds())):
    (folder / f"seed{number}").write_bytes(seed)
