"""Many callers, few cores, and no work. Those named for ONNX also run under ThreadSanitizer."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import strop
from support import (
    by_dynamo,
    by_strop,
    dense_layer,
    encoder,
    in_own_process,
    in_soak,
    many_kernels,
    memory_for,
    normal,
    onnx_model,
    relative_error,
    run_python,
)

pytestmark = pytest.mark.usefixtures("cache")  # so that LLVM too runs on several threads

CALLERS = 8


def from_all_callers(work):
    start = threading.Barrier(CALLERS)

    def caller(number):
        start.wait()
        work(np.random.default_rng(number), number)

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(caller, range(CALLERS)))


def test_onnx_callers_with_changing_shapes_get_their_own_results():
    model, reference = encoder()
    fast = strop.compile(model, threads=3)

    def work(random, number):
        for step in range(150):
            x = normal(random.integers(1, 4), random.integers(1, 90), 24, seed=number * 1000 + step)
            assert relative_error(fast(x), reference(x)) < 1e-4
            if step % 50 == 7:  # a variant is compiled among the calls
                assert fast(x[:0]).shape == (0, x.shape[1], 40)
            if step % 10 == 0:  # which leaves the others some cores, and so helpers
                time.sleep(0.01)

    from_all_callers(work)


def test_onnx_callers_share_loops_and_sizes_that_depend_on_data():
    fast = strop.compile(
        onnx_model("""(float[n] x, int64 steps) => (int64[1, m] y) {
            z = Loop<body = body (int64 i, bool on, float[n] a) => (bool still, float[n] b) {
                still = Identity(on) b = Neg(a)
            }>(steps, "", x)
            r = Relu(z) y = NonZero(r)
        }""")
    )

    def work(random, number):
        for step in range(100):
            x, steps = normal(random.integers(1, 5000), seed=number + step), random.integers(5)
            assert np.array_equal(fast(x, np.int64(steps)), np.nonzero(x * (-1) ** steps > 0))

    from_all_callers(work)


def test_onnx_callers_compile_side_by_side():
    model, reference = dense_layer()

    def work(_, number):
        x = normal(number + 1, 24)
        fast = strop.compile(model, shapes={"x": x.shape}, tune=0.5 if number < 2 else 0)
        assert relative_error(fast(x), reference(x)) < 1e-6

    from_all_callers(work)


def test_onnx_a_lone_caller_has_helpers():
    model, reference = encoder()
    fast = strop.compile(model, threads=4)
    for length in range(1, 300, 3):
        x = normal(2, length, 24)
        assert relative_error(fast(x), reference(x)) < 1e-4


@pytest.mark.parametrize("compile_", [by_strop, by_dynamo])
@pytest.mark.repeats
def test_torch_callers_with_changing_shapes_get_their_own_results(compile_, inference):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(24, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
    fast = compile_(model, (torch.randn(9, 24),), **({"dynamic": True} if compile_ is by_strop else {}))
    if compile_ is by_dynamo:  # which compiles again for each caller that waited, and soon reaches its limit
        fast(torch.randn(9, 24))
        fast(torch.randn(10, 24))

    @torch.no_grad()
    def work(random, _):
        for _ in range(in_soak(100, 15)):
            x = torch.randn(int(random.integers(2, 300)), 24)
            assert relative_error(fast(x), model(x)) < 1e-5

    from_all_callers(work)


@pytest.mark.repeats
def test_torch_callers_share_one_graph_among_modules_with_other_weights(inference):
    import torch

    models = [torch.nn.Linear(64, 256) for _ in range(3)]
    apply = torch.compile(lambda model, x: model(x).relu(), backend="strop")
    x = torch.randn(200, 64)
    apply(models[0], x)

    @torch.no_grad()
    def work(random, _):
        for model in (models[i] for i in random.integers(3, size=in_soak(100, 15))):
            assert relative_error(apply(model, x), model(x).relu()) < 1e-5

    from_all_callers(work)


def turns_of_another_thread(work):
    """Python itself never switches threads meanwhile, so each turn means that the GIL was released."""
    turns, stop = [], threading.Event()

    def count():
        while not stop.wait(1e-4):
            turns.append(None)

    interval, other = sys.getswitchinterval(), threading.Thread(target=count)
    other.start()
    sys.setswitchinterval(1000)
    try:
        time.sleep(0.05)
        before = len(turns)
        work()
        return len(turns) - before
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        other.join()


def test_the_gil_is_released_while_compiling_and_running(inference):
    import torch

    model, x = many_kernels(30).SerializeToString(), normal(4, 2000, 24)
    fast = strop.compile(encoder()[0], threads=1)
    square = torch.randn(1000, 1000)
    product = by_dynamo(lambda x: x @ x @ x, (square,), threads=1)
    assert turns_of_another_thread(lambda: sum(range(10**6))) == 0
    assert turns_of_another_thread(lambda: strop.compile(model)) > 10
    assert turns_of_another_thread(lambda: [fast(x) for _ in range(3)]) > 10
    assert turns_of_another_thread(lambda: [product(square) for _ in range(3)]) > 10


@in_own_process
def test_an_idle_program_uses_no_processor():
    fast = strop.compile(encoder()[0], threads=4)
    fast(normal(4, 500, 24))
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(1)
    assert time.process_time() - before < 0.01


@in_own_process
def test_one_core_by_affinity_means_one_thread():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    x = normal(4, 500, 24)
    threads = len(os.listdir("/proc/self/task"))
    strop.compile(encoder()[0])(x)
    assert len(os.listdir("/proc/self/task")) == threads


@in_own_process
def test_a_thread_that_cannot_start_is_a_warning():
    model, reference = encoder()
    x = normal(2, 300, 24)
    strop.compile(model, threads=1)(x)
    with memory_for(200), pytest.warns(strop.StropWarning, match="cannot start another thread"):
        y = strop.compile(model, threads=200)(x)
    assert relative_error(y, reference(x)) < 1e-4


@pytest.mark.parametrize("pytorchs", [8, 2])
def test_another_number_of_threads_than_pytorchs_restarts_none(pytorchs):
    code = """
        import os, sys, strop, torch
        torch.set_num_threads(int(sys.argv[1]))
        x, large = torch.randn(64, 256), torch.randn(300_000)
        fast = strop.compile(torch.nn.Linear(256, 256).eval(), (x,), threads=4)
        seen = []
        for _ in range(20):
            fast(x)
            large.neg()
            seen.append(frozenset(os.listdir("/proc/self/task")))
        print(len(frozenset.union(*seen) - seen[0]))
    """
    assert run_python(code, pytorchs) == "0\n"


def test_openmp_that_binds_its_threads_leaves_strop_and_its_worker_every_core():
    code = """
        import contextlib, os
        allowed = os.sched_getaffinity(0)
        import torch, strop
        from support import dense_layer, normal
        assert len(os.sched_getaffinity(0)) == 1
        before = set(os.listdir("/proc/self/task"))
        strop.compile(dense_layer()[0], threads=2)(normal(4096, 24))
        started = set(os.listdir("/proc/self/task")) - before
        assert started and all(os.sched_getaffinity(int(each)) == allowed for each in started)

        def check_worker(_):
            children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
            masks.update(frozenset(os.sched_getaffinity(int(each))) for each in children)

        masks = set()
        strop._progress._display = lambda: contextlib.nullcontext(check_worker)
        strop.compile(dense_layer()[0], (normal(9, 24),), tune=1)
        assert masks == {frozenset(allowed)} and len(os.sched_getaffinity(0)) == 1
        print(strop._core.physical_cores())
        os.sched_setaffinity(0, {max(allowed)})
        assert strop._core.physical_cores() == 1
    """
    settings = os.environ | {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}
    assert int(run_python(code, env=settings, cwd=os.path.dirname(__file__))) == strop._core.physical_cores()
