"""The standard's node tests, which the installed `onnx` package generates."""

import functools
import warnings

import numpy as np
import onnx
import strop
from onnx import TensorProto
from onnx.backend.test.case import node

ORDINARY_TYPES = {
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE".split()  # noqa: SIM905
}

# Each case has its own tolerance, but for these.
WIDER_TOLERANCES = {
    # They expect an FFT's rounding error of 1.9e-7 where the exact result is 0.
    "test_dft_inverse": {"atol": 1e-6},
    "test_dft_inverse_opset19": {"atol": 1e-6},
    # It expects a softmax that is rounded to float16 at each step. Two of 192 results differ by two units.
    "test_attention_4d_causal_fp16_expanded": {"rtol": 2e-3},
}


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return node.collect_testcases(None)


def is_ordinary(case):
    graph = case.model.graph
    return all(port.type.tensor_type.elem_type in ORDINARY_TYPES for port in [*graph.input, *graph.output])


def is_random(case):
    """Its expected values are one draw from NumPy's generator."""
    return "bernoulli" in case.name or ("training_dropout" in case.name and "zero_ratio" not in case.name)


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def assert_same(got, expected, rtol=1e-5, atol=1e-5):
    """Of arrays, lists of them, and None."""
    if expected is None or isinstance(expected, list):
        assert type(got) is type(expected)
        for a, b in zip(got or [], expected or [], strict=True):
            assert_same(a, b, rtol, atol)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
        return
    rtol = max(rtol, 2**-6) if got.dtype.name == "bfloat16" else rtol  # as in the standard's own runner
    np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)


def outcome(case, model=None):
    """One of "passed", "refused", "random" if only types and shapes can be checked, or what went wrong."""
    tolerances = {"rtol": case.rtol, "atol": case.atol} | WIDER_TOLERANCES.get(case.name, {})
    try:
        prepared = strop.onnx.Backend.prepare(model or case.model)
        for inputs, expected in case.data_sets:
            got = list(prepared.run(as_arrays(inputs)))
            if is_random(case):
                assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected]
                return "random"
            assert_same(got, as_arrays(expected), **tolerances)
    except strop.UnsupportedError:
        return "refused"
    except (AssertionError, strop.Error) as error:
        return f"{case.name}: {error!r:.300}"
    return "passed"
