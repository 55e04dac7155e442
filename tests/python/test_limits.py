"""Whatever lies past a stated limit is refused within 10 s of the processor's time and 1 GB."""

import contextlib
import math
import resource
import time

import numpy as np
import onnx
import pytest
import strop
from onnx import helper
from support import in_own_process, memory_for, normal, onnx_model


@contextlib.contextmanager
def refused_quickly(message):
    seconds = math.ceil(time.process_time()) + 10
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    with memory_for(1024), pytest.raises(strop.Error, match=message):
        yield


def chain(length):
    model = onnx_model(f"(float[4] x0) => (float[4] x{length}) {{ x1 = Neg(x0) }}")
    model.graph.node.extend(helper.make_node("Neg", [f"x{i}"], [f"x{i + 1}"]) for i in range(1, length))
    return model


def doubling_functions(depth):
    """A small file that would expand to 2^depth nodes."""
    model = onnx_model(f"(float[4] x) => (float[4] y) {{ y = own.f{depth}(x) }}")
    model.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(depth + 1):
        inner = f"own.f{level - 1}" if level else "Neg"
        header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
        model.functions.append(
            onnx.parser.parse_function(f"{header} f{level} (x) => (y) {{ t = {inner}(x) y = {inner}(t) }}")
        )
    return model


def nested_bytes(depth):
    """Graphs within attributes, deeper than protobuf itself would write them."""

    def field(number, payload):
        size, prefix = len(payload), bytearray()
        while size > 127:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([number << 3 | 2, *prefix, size]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph)


def reshaped(shape):
    return onnx_model("(float[1] x) => (float[1] y) { t = Expand(x, shape) y = ReduceSum(t) }", shape=shape)


MODELS = {
    "rank": (lambda: reshaped([1] * 65), "65 axes, and the limit is 64"),
    "huge rank": (lambda: reshaped([1] * 1_000_000), "1000000 elements, and the limit is"),
    "nodes": (lambda: chain(200_001), "more than 200000 nodes"),
    "expanded nodes": (lambda: doubling_functions(30), "more than 200000 nodes"),
    "nested functions": (lambda: doubling_functions(1000), "more than 32 deep"),
    "nested graphs": (lambda: nested_bytes(5000), "more than 32 deep"),
    "elements": (lambda: reshaped([2**40, 2**40]), "overflow|too large"),
}


@pytest.mark.parametrize("limit", MODELS)
@in_own_process
def test_an_onnx_model(limit):
    build, message = MODELS[limit]
    model = build()
    data = model if isinstance(model, bytes) else model.SerializeToString()
    with refused_quickly(message):
        strop.compile(data)


@pytest.mark.parametrize("count", [2**31, -(2**31), 2**63 - 1, -(2**63)])
@in_own_process
def test_a_computed_size(count):
    fast = strop.compile(onnx_model("(float[2] x, int64[2] pads) => (float[n] y) { y = Pad(x, pads) }"))
    with refused_quickly("must be from 0 to 2147483647"):
        fast(normal(2), np.array([0, count]))


def test_models_at_the_limits_work():
    x = normal(*[1] * 63, 3)
    sizes = ", ".join(map(str, x.shape))
    assert np.array_equal(
        strop.compile(onnx_model(f"(float[{sizes}] x) => (float[{sizes}] y) {{ y = Neg(x) }}"))(x), -x
    )
    assert np.array_equal(strop.compile(chain(20_001))(normal(4)), -normal(4))
