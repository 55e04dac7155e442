"""Long runs, failed allocations and huge tensors."""

import ctypes
import gc
import importlib
import os
from pathlib import Path

import numpy as np
import pytest
import strop
from support import (
    convolutions,
    dense_layer,
    encoder,
    in_own_process,
    megabytes,
    memory_for,
    normal,
    onnx_model,
    relative_error,
)

pytestmark = pytest.mark.usefixtures("cache")  # LLVM's memory counts too

FLAT = 2
"""MB of growth after the first fifth of a run, which is 26 bytes for each of its remaining 80,000 calls."""


def assert_flat(step, count, most_megabytes=FLAT):
    def usage():
        gc.collect()
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        return np.array(
            [megabytes(), mappings, *(len(os.listdir(f"/proc/self/{x}")) for x in ("fd", "task"))]
        )

    for i in range(count):
        if i == count // 5:
            before = usage()
        step(i)
    growth = usage() - before
    assert all(growth <= [most_megabytes, 20, 0, 0]), f"MB, mappings, files and threads grew by {growth}"


def changing_shapes(x):
    return [x[: 1 + i % 25, : 1 + i // 25] for i in range(1000)]


@in_own_process
def test_100_000_calls_over_1_000_shapes():
    fast, inputs = strop.compile(encoder()[0]), changing_shapes(normal(25, 40, 24))
    assert_flat(lambda i: fast(inputs[i * 7 % 1000]), 100_000)


@in_own_process
def test_500_rounds_of_compile_and_discard():
    """Each has new sizes, and so new code."""
    model = dense_layer()[0].SerializeToString()
    assert_flat(lambda i: strop.compile(model, shapes={"x": (i + 1, 24)})(normal(i + 1, 24)), 500)


@pytest.mark.soak
@pytest.mark.parametrize("entry", ["strop.compile", "torch.compile"])
@in_own_process
def test_100_000_calls_from_pytorch(entry):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(24, 40), torch.nn.Softmax(-1)).requires_grad_(False)
    inputs = [x.contiguous() for x in changing_shapes(torch.randn(25, 40, 24))]
    fast = torch.compile(model, backend="strop", dynamic=True)
    if entry == "strop.compile":
        fast = strop.compile(model, (inputs[-1],), dynamic=True)
    assert_flat(lambda i: fast(inputs[i * 7 % 1000]), 100_000)


@pytest.mark.soak
@pytest.mark.parametrize("entry", ["strop.compile", "torch.compile"])
@in_own_process
def test_500_rounds_from_pytorch(entry):
    """Each model has 4 MB of weights."""
    import torch

    def compile_and_discard(number):
        model, x = torch.nn.Linear(1024, 1024).requires_grad_(False), torch.ones(2, 1024)
        (strop.compile(model, (x,)) if entry == "strop.compile" else torch.compile(model, backend="strop"))(x)
        torch.compiler.reset()
        if number % 10 == 9:
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)  # PyTorch leaves holes in the heap, under any backend

    assert_flat(compile_and_discard, 500, most_megabytes=40)


@in_own_process
def test_a_failed_allocation_raises_and_the_program_goes_on():
    text = """(float[n, 1] x) => (float[n, {}] y) {{
        t = Transpose(x) p = Mul(x, t) c = CumSum(p, zero) {}
    }}"""
    x = normal(50, 1)
    sums = np.cumsum(x * x.T, 0)
    large_output = onnx_model(text.format("n", "y = Identity(c)"), zero=0), sums
    large_temporary = onnx_model(text.format("1", "y = MatMul(c, x)"), zero=0), sums @ x
    for model, expected in (large_output, large_temporary):
        fast = strop.compile(model)
        fast(x)
        with memory_for(500):
            with pytest.raises(MemoryError):
                fast(normal(30_000, 1))
            assert relative_error(fast(x), expected) < 1e-5


@in_own_process
def test_weights_that_do_not_fit_raise_and_the_process_goes_on():
    import torch

    model, x = torch.nn.Linear(8192, 8192, bias=False).requires_grad_(False), torch.ones(2, 8192)
    graph = strop.to_graph(model, (x,))
    strop.compile(graph)
    gc.collect()
    with memory_for(128), pytest.raises(MemoryError, match="cannot allocate") as caught:
        strop.compile(graph)
    assert isinstance(caught.value, strop.Error)
    assert relative_error(strop.compile(graph)(x), model(x)) < 1e-5


@in_own_process
def test_compiling_may_run_out_of_memory_at_any_point():
    model, x = convolutions().SerializeToString(), normal(1, 32, 12, 12)
    assert strop.compile  # which imports all but LLVM
    failures = 0
    for allowance in (0, 0.3, 2, 9, 40, 70, 0, 0.1, 0.3, 1, 4, 8.2, 12, 17, 19, 25):
        os.environ["STROP_CACHE_DIR"] += "x"
        try:
            with memory_for(allowance):
                strop.compile(model, threads=1)
        except MemoryError:
            failures += 1
    assert failures > 0
    assert relative_error(strop.compile(model)(x), strop.compile(model, opt_level=0)(x)) < 1e-5


@in_own_process
def test_the_first_error_may_come_when_the_heap_has_not_a_byte_left():
    """The C library ends the process if it cannot allocate a library's thread-local variables."""
    libc, open_file = ctypes.CDLL(None), importlib.import_module("strop._core").open_onnx_file
    libc.malloc.restype = ctypes.c_void_p
    with pytest.raises(MemoryError), memory_for(0):  # noqa: PT012
        for size in range(1024, 0, -8):
            while libc.malloc(size):
                pass
        open_file(b"a path that is too long for a string to hold in itself", {}, {}, {})


HUGE = 2**31 + 2**20 + 3
PLACES = [0, 2**31 - 1, 2**31, HUGE - 1]


@pytest.mark.parametrize("shape", [(HUGE,), (3, HUGE // 3)], ids=["one axis", "rows"])
def test_more_than_2_to_the_31_elements_from_onnx(shape):
    sizes = ", ".join("ab"[: len(shape)])
    fast = strop.compile(
        onnx_model(
            f"""(uint8[{sizes}] x) => (uint8[{sizes}] y, uint8 most, int64 where) {{
                y = Add(x, one) most = ReduceMax<keepdims = 0>(x)
                flat = Reshape(x, all) where = ArgMax<keepdims = 0>(flat)
            }}""",
            one=np.uint8(1),
            all=[-1],
        )
    )
    x = np.zeros(HUGE, np.uint8)
    x[PLACES] = 5, 6, 7, 8
    y, most, where = fast(x.reshape(shape))
    assert (list(y.ravel()[PLACES]), most, where) == ([6, 7, 8, 9], 8, HUGE - 1)
    assert np.count_nonzero(y) == HUGE


@pytest.mark.parametrize("dynamic", [False, True])
def test_more_than_2_to_the_31_elements_from_pytorch(dynamic, inference):
    import torch

    x = torch.from_numpy(np.zeros(HUGE, np.uint8))
    x[PLACES] = torch.tensor([5, 6, 7, 8], dtype=torch.uint8)
    function = torch.compile(
        lambda x, i: (x.flip(0) + 1, (x + 1).sum(), x[i]),
        backend="strop",
        dynamic=dynamic,
        options={"strict": True},
    )
    y, total, picked = function(x, torch.tensor(PLACES))
    assert y[[HUGE - 1 - place for place in PLACES]].tolist() == [6, 7, 8, 9]
    assert (total, picked.tolist()) == (HUGE + 26, [5, 6, 7, 8])
