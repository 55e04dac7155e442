"""MobileNetV2 with less than the whole machine, and a matmul of denormals."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from figures import THREADS, publish_with_machine, table

SECONDS = 4
ENGINES = {"onnx": "strop from ONNX", "torch": "strop from PyTorch", "onnxruntime": "ONNX Runtime"}
CORES = sorted(os.sched_getaffinity(0))[:THREADS]


def mean_milliseconds(call):
    for _ in range(5):
        call()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        call()
        calls += 1
    return elapsed / calls * 1e3


def load(name):
    from strop._cli.inputs import InputRequest
    from strop._cli.models import load_model

    return load_model(name, InputRequest())


def prepared(engine, path):
    """With each engine's default number of threads."""
    import strop

    x = np.ones((1, 3, 224, 224), np.float32)
    if engine == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda: session.run(None, {session.get_inputs()[0].name: x})
    if engine == "onnx":
        fast = strop.compile(path)
    else:
        model = load("mobilenet_v2")
        [x] = model.inputs.values()
        fast = strop.compile(model.source, (x,))
    return lambda: fast(x)


def time_here(engine, path, shrinks):
    call = prepared(engine, path)
    call()
    for thread in os.listdir("/proc/self/task") if shrinks == "True" else ():
        os.sched_setaffinity(int(thread), CORES[:1])
    print(mean_milliseconds(call))


@contextlib.contextmanager
def neighbours(count):
    command = ["taskset", "-c", ",".join(map(str, CORES)), "sh", "-c", "while :; do :; done"]
    busy = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


@contextlib.contextmanager
def quota_of_one_core():
    """Gives the file that a process joins it by, or None where no cgroup can be made."""
    is_version_1 = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists()
    group = Path("/sys/fs/cgroup", "cpu" * is_version_1, f"strop-bench-{os.getpid()}")
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            (group / ("cpu.cfs_quota_us" if is_version_1 else "cpu.max")).write_text("100000")
        except OSError as error:
            print(f"the cgroup quota is left out: {error}", file=sys.stderr)
            group = None
        yield group and group / "cgroup.procs"


def row(title, path, cores=CORES, shrinks=False, cgroup=None):
    def enter():
        os.sched_setaffinity(0, cores)
        if cgroup:
            cgroup.write_text(str(os.getpid()))

    commands = ([sys.executable, __file__, engine, path, str(shrinks)] for engine in ENGINES)
    return [title, *(f"{float(subprocess.check_output(c, preexec_fn=enter)):.1f}" for c in commands)]


def denormal_slowdown():
    import strop
    import torch

    layers = torch.nn.Sequential(torch.nn.Linear(512, 512, bias=False), torch.nn.GELU())
    x = torch.randn(128, 512)
    fast, tiny = strop.compile(layers, (x,)), x * 1e-40
    return mean_milliseconds(lambda: fast(tiny)) / mean_milliseconds(lambda: fast(x))


def main():
    from strop._cli.bench.onnx_peers import export

    with tempfile.TemporaryDirectory() as folder:
        path = str(export(load("mobilenet_v2"), folder).source)
        rows = [
            row("both cores", path),
            row("one core by affinity", path, CORES[:1]),
            row("one core by affinity, set after loading", path, shrinks=True),
        ]
        with quota_of_one_core() as cgroup:
            rows += [row("one core by cgroup quota", path, cgroup=cgroup)] if cgroup else []
        for count, title in ((1, "a busy neighbour"), (4, "four busy neighbours")):
            with neighbours(count):
                rows.append(row(title, path))
    denormals = f"A linear layer with GELU takes {denormal_slowdown():.2f} times as long on denormal inputs."
    publish_with_machine("contention", f"{table(['With', *ENGINES.values()], rows)}\n\n{denormals}")


if __name__ == "__main__":
    time_here(*sys.argv[1:]) if sys.argv[1:] else main()
