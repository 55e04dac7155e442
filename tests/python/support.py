import contextlib
import functools
import json
import os
import re
import resource
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest


def in_soak(full, otherwise):
    """For a test that is marked `repeats`."""
    return full if os.environ.get("STROP_TEST_SOAK") else otherwise


def soak_but(kept, cases):
    """Parameters of which only those `kept` run without --soak."""
    return [case if case in kept else pytest.param(case, marks=pytest.mark.soak) for case in cases]


def relative_error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def onnx_model(text, opset=18, **initializers):
    """From ONNX's own text form of a graph."""
    onnx = pytest.importorskip("onnx")  # which the kit does not bring
    helper, numpy_helper = onnx.helper, onnx.numpy_helper
    graph = onnx.parser.parse_graph("graph " + text)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def dense_layer():
    """x[batch, 24] to y[batch, 40]: the model, and the same in NumPy."""
    weight = normal(24, 40, seed=1)
    model = onnx_model(
        "(float[batch, 24] x) => (float[batch, 40] y) { h = MatMul(x, w) y = Relu(h) }", w=weight
    )
    return model, lambda x: np.maximum(x @ weight, 0)


def convolutions():
    """x[1, 32, 12, 12] through four 3×3 convolutions, of which the middle two are equal."""
    layers = " ".join(f"c{i} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i}) x{i + 1} = Relu(c{i})" for i in range(4))
    weights = {f"w{i}": normal(32, 32, 3, 3, seed=i) / 17 for i in range(4)}
    return onnx_model(f"(float[1, 32, 12, 12] x0) => (float[1, 32, 12, 12] x4) {{ {layers} }}", **weights)


def every_target():
    """This processor's own, and one for each other way to multiply narrow types."""
    return ["native", "emulated-x86-64-v3", "emulated-znver4"]


def records(database=""):
    """Those of a tuning database, as dicts."""
    from strop import _core

    file = _core.database_file(os.fsencode(database))
    return [json.loads(r.json()) for r in _core.Database(file, False).all()] if os.path.exists(file) else []


def by_strop(model, inputs, **options):
    import strop

    return strop.compile(model, inputs, **options)


def by_dynamo(model, inputs, **options):
    import torch

    fast = torch.compile(model, backend="strop", options=options)
    fast(*[x.clone() for x in inputs])
    return fast


either_way = pytest.mark.parametrize("compile_", [by_strop, by_dynamo])


def strictly(function, **settings):
    """As one graph, with nothing left to PyTorch."""
    import torch

    return torch.compile(function, backend="strop", fullgraph=True, options={"strict": True}, **settings)


@contextlib.contextmanager
def counting():
    """Gives a function for how many graphs strop and Dynamo have compiled within, whichever is more."""
    import strop
    from torch._dynamo.utils import counters

    def totals():
        return strop.stats().compilations, counters["stats"]["unique_graphs"]

    before = totals()
    yield lambda: max(now - then for now, then in zip(totals(), before, strict=True))


@contextlib.contextmanager
def counting_compilations():
    """The same for strop alone, without PyTorch."""
    import strop

    before = strop.stats().compilations
    yield lambda: strop.stats().compilations - before


def events_of(function, *inputs):
    import torch

    with torch.profiler.profile() as profile:
        function(*inputs)
    return [event.name for event in profile.events()]


def run_python(code, *args, **options):
    """In a process of its own; returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, **{"timeout": 300, **options})
    assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr}"
    return result.stdout


_SKIPPED = "the test was skipped:"


def in_own_process(test):
    """For a test that forks, exits, limits or measures its process. Its arguments are plain values."""

    @functools.wraps(test)
    def run(**arguments):
        code = f"""
            import sys, warnings
            sys.path[:] = {sys.path!r}
            import strop, {test.__module__} as module
            warnings.simplefilter("error", strop.StropWarning)
            try:
                module.{test.__name__}.__wrapped__(**{arguments!r})
            except sys.modules["pytest"].skip.Exception as reason:
                print({_SKIPPED!r}, reason)
        """
        if _SKIPPED in (printed := run_python(code)):
            pytest.skip(printed.partition(_SKIPPED)[2])

    return run


def megabytes(field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@contextlib.contextmanager
def memory_for(more_megabytes):
    """Caps this process's address space."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (int((megabytes("VmSize") + more_megabytes) * 2**20), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def encoder():
    """x[batch, length, 24] through a linear layer and attention: the model, and the same in NumPy."""
    weight = normal(24, 40, seed=1) / 5
    text = """(float[batch, length, 24] x) => (float[batch, length, 40] y) {
        h = MatMul(x, w) k = Transpose<perm = [0, 2, 1]>(h) s = MatMul(h, k) p = Softmax(s) y = MatMul(p, h)
    }"""

    def reference(x):
        h = x.astype(np.float64) @ weight
        scores = h @ h.transpose(0, 2, 1)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ h

    return onnx_model(text, w=weight), reference


def tokens(batch, length):
    import torch

    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {
        "input_ids": torch.randint(0, 30000, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": torch.randint(0, 2, (batch, length)),
    }


def assert_a_step_trains_as_eager(device="cpu", **options):
    """Of a small network with a convolution, a norm and attention."""
    import torch
    from torch.nn import functional

    torch.manual_seed(0)
    shapes = [(2, 4, 6, 6), (8, 4, 3, 3), (5, 8)]
    x, *weights = [(torch.randn(shape) / 3).to(device).requires_grad_() for shape in shapes]
    labels = torch.tensor([1, 4]).to(device)

    def loss(x, filters, classes):
        rows = functional.layer_norm(functional.conv2d(x, filters).tanh().flatten(2).mT[:, None], [8])
        mixed = functional.scaled_dot_product_attention(rows, rows, rows)
        return functional.cross_entropy(mixed.mean((1, 2)) @ classes.T, labels)

    fast = torch.compile(loss, backend="strop", fullgraph=True, options={"strict": True, **options})
    got, expected = (torch.autograd.grad(f(x, *weights), [x, *weights]) for f in (fast, loss))
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-5)


def many_kernels(count):
    """A chain of matmuls that all differ, from x[4, 8]."""
    layers = " ".join(f"h{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(h{i})" for i in range(count))
    weights = {f"w{i}": normal(8 + i, 9 + i) / 8 for i in range(count)}
    return onnx_model(f"(float[4, 8] x0) => (float[4, {8 + count}] x{count}) {{ {layers} }}", **weights)


def endless_loop():
    return onnx_model("""(float[2] x, bool go) => (float[2] y) {
        y = Loop<body = body (int64 i, bool on, float[2] a) => (bool still, float[2] b) {
            still = Identity(on) b = Sin(a)
        }>("", go, x)
    }""")


def wait_for(find, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def workers_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
