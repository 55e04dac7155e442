"""`fork`, exit, Ctrl-C and the order of imports."""

import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import strop
from strop import _core
from support import (
    by_dynamo,
    convolutions,
    dense_layer,
    encoder,
    endless_loop,
    in_own_process,
    in_soak,
    many_kernels,
    normal,
    relative_error,
    run_python,
    soak_but,
)

pytestmark = pytest.mark.usefixtures("cache")  # some of them need LLVM to be at work

PROMPTLY = 3
"""Seconds. What is interrupted would take ten times as long, or for ever."""


def in_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        try:
            work()
        except BaseException:  # noqa: BLE001 - the parent fails
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def keep_doing(work):
    def for_ever():
        while True:
            work()

    threading.Thread(target=for_ever, daemon=True).start()


@in_own_process
def test_a_child_runs_before_and_after_the_first_call():
    model, reference = encoder()
    x = normal(3, 200, 24)

    def check(program):
        assert relative_error(program(x), reference(x)) < 1e-4

    in_child(lambda: check(strop.compile(model)))
    fast = strop.compile(model, threads=3)
    in_child(lambda: check(fast))
    check(fast)
    in_child(lambda: (check(fast), in_child(lambda: check(fast))))
    in_child(lambda: check(strop.compile(model, (x,), tune=0.5)))
    check(fast)


@in_own_process
def test_a_child_exits_in_the_usual_way():
    fast, x = strop.compile(encoder()[0], threads=3), normal(3, 200, 24)
    fast(x)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    fast(x)


@in_own_process
def test_a_child_generates_while_its_parent_does():
    fast, prompt = strop.load(Path(__file__).parents[1] / "stored/generator2.strop"), np.array([[5, 6, 7]])
    expected = fast.generate(prompt, max_new_tokens=9)

    def generate():
        assert (fast.generate(prompt, max_new_tokens=9) == expected).all()

    keep_doing(generate)
    for _ in range(10):
        in_child(generate)


@pytest.mark.repeats
@in_own_process
def test_a_child_runs_whatever_other_threads_were_doing():
    model, reference = encoder()
    fast, x = strop.compile(model, threads=3), normal(2, 60, 24)
    expected, lengths = reference(x), iter(range(1, 10**6))

    def compile_and_check(length):
        fixed = strop.compile(model, shapes={"x": (1, length, 24)})
        assert np.allclose(fixed(y := normal(1, length, 24)), fast(y), atol=1e-3)

    def check():
        assert np.allclose(fast(x), expected, atol=1e-3)
        compile_and_check(1000 + os.getpid() % 1000)
        strop.compile(small, tune=strop.Tuning(num_trials=1))

    small = dense_layer()[0].SerializeToString()
    check()
    keep_doing(lambda: _core.Database(_core.database_file(b""), False).all())
    for work in (lambda: fast(x), lambda: fast(x), lambda: compile_and_check(next(lengths)), strop.stats):
        keep_doing(work)
    for _ in range(in_soak(20, 5)):
        in_child(check)


@pytest.mark.parametrize("entry", soak_but(["torch.compile"], ["strop.compile", "torch.compile"]))
@in_own_process
def test_the_workers_of_a_data_loader_run_a_program(entry):
    import torch

    model, x = torch.nn.Linear(256, 256).requires_grad_(False), torch.randn(64, 256)
    direct = strop.compile(model, (x,))
    fast = direct if entry == "strop.compile" else by_dynamo(model, (x,))
    stop = threading.Event()
    # Not through Dynamo, whose guards hold a lock that a child would never get.
    busy = threading.Thread(target=lambda: [direct(x).shape for _ in iter(stop.is_set, True)])
    busy.start()
    loader = torch.utils.data.DataLoader(
        [x * i for i in range(1, 9)],
        None,
        num_workers=4,
        collate_fn=fast,
        multiprocessing_context="fork",
        timeout=60,
    )
    try:
        for i, y in enumerate(loader, 1):
            assert relative_error(y, model(x * i)) < 1e-5
    finally:
        stop.set()


@pytest.mark.parametrize("activity", ["calling", "looping", "compiling", "tuning"])
@in_own_process
def test_the_interpreter_exits_while_daemon_threads_are_at_work(activity):
    fast, loop, x = strop.compile(encoder()[0]), strop.compile(endless_loop()), normal(1, 9, 24)
    models = {
        "compiling": many_kernels(100).SerializeToString(),
        "tuning": convolutions().SerializeToString(),
    }
    work = {
        "calling": lambda: fast(x),
        "looping": lambda: loop(normal(2), np.True_),
        "compiling": lambda: strop.compile(models[activity]),
        "tuning": lambda: strop.compile(models[activity], tune=60),
    }
    for _ in range(3):
        keep_doing(work[activity])
    time.sleep(0.5)

    class SlowToGo:
        def __del__(self, sleep=time.sleep):
            sleep(0.3)  # so that each thread asks for the GIL of an interpreter that is exiting

    sys.slow_to_go = SlowToGo()


@in_own_process
def test_a_daemon_thread_may_finish_compiling_after_the_interpreter_is_gone():
    model, libc = many_kernels(100).SerializeToString(), ctypes.CDLL(None)
    os.environ["STROP_CACHE_DIR"] += "/empty"
    keep_doing(lambda: strop.compile(model))
    time.sleep(0.2)
    libc.__cxa_atexit(libc.sleep, ctypes.c_void_p(3), None)  # C's handlers run last


@pytest.mark.parametrize("activity", ["compiling", "tuning", "cooling down", "looping"])
@in_own_process
def test_ctrl_c_returns_promptly_and_the_process_goes_on(activity):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    model = many_kernels(600) if activity == "compiling" else convolutions()
    data, loop = model.SerializeToString(), strop.compile(endless_loop())
    work = {
        "compiling": lambda: strop.compile(data),
        "tuning": lambda: strop.compile(data, tune=100),
        "cooling down": lambda: strop.compile(data, tune=strop.Tuning(100, cooldown_ms=50_000)),
        "looping": lambda: loop(normal(2), np.True_),
    }
    start, compilations = time.monotonic(), strop.stats().compilations
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        work[activity]()
    assert time.monotonic() - start < 1 + PROMPTLY
    assert strop.stats().compilations == compilations
    model, reference = dense_layer()
    assert relative_error(strop.compile(model)(normal(3, 24)), reference(normal(3, 24))) < 1e-6


def test_importing_strop_imports_nothing_heavy():
    code = "import sys, strop; print(*{'numpy', 'torch', 'rich', 'strop._core'} & sys.modules.keys())"
    assert run_python(code).split() == []
    assert all(hasattr(strop, name) and name in dir(strop) for name in strop.__all__)


@pytest.mark.parametrize("strop_is_first", [True, False])
def test_strop_works_before_and_after_other_libraries(strop_is_first, tmp_path):
    """Triton has an LLVM of its own, and the others have protobuf, OpenMP or TBB."""
    (tmp_path / "m.onnx").write_bytes(dense_layer()[0].SerializeToString())
    code = """
        import sys, numpy as np
        path, x = sys.argv[1], np.ones((3, 24), "f")

        def own(rows):
            import strop
            return strop.compile(path, shapes={"x": (rows, 24)}, tune=0.5)(x[:rows])

        def others():
            import triton, triton._C.libtriton, torch, onnx, onnxruntime, openvino, xgboost
            triton._C.libtriton.llvm.init_targets()
            onnx.checker.check_model(path)
            xgboost.train({}, xgboost.DMatrix(x, label=[1, 2, 3]), 2)
            y = onnxruntime.InferenceSession(path).run(None, {"x": x})[0]
            assert np.allclose(openvino.compile_model(path, "CPU")(x)[0], y, atol=0.2)  # it may use bfloat16
            assert torch.ones(300, 300).mm(torch.ones(300, 300)).max() == 300
            return y

        first, second = (own(2), others()) if sys.argv[2] == "True" else (others(), own(2))
        print(np.allclose(first[:2], second[:2], atol=1e-5), np.allclose(own(1), first[:1], atol=1e-5))
    """
    assert run_python(code, tmp_path / "m.onnx", strop_is_first).split() == ["True", "True"]
