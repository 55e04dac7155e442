"""From starting Python to the first result from ONNX, with nothing on PATH."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import ROOT, THREADS, publish_with_machine, table
from strop._cli.bench.onnx_peers import export
from strop._cli.inputs import InputRequest
from strop._cli.models import load_model
from suite import TITLES

ATTEMPTS = 5


def seconds_to_first_result(path, cache, shape, dtype, inputs=1):
    script = f"""
import sys, numpy, strop
strop.compile(sys.argv[1], threads={THREADS})(*[numpy.ones({shape}, "{dtype}")] * {inputs})
"""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", script, path], env={"PATH": "", "STROP_CACHE_DIR": cache}, check=True
    )
    return time.perf_counter() - start


def medians(name):
    with tempfile.TemporaryDirectory() as folder:
        model = export(load_model(name, InputRequest()), folder)
        first = next(iter(model.inputs.values()))
        inputs = first.shape, first.dtype, len(model.inputs)
        pairs = [
            [seconds_to_first_result(model.source, f"{folder}/{i}", *inputs) for _ in range(2)]
            for i in range(ATTEMPTS)
        ]
    return [f"{statistics.median(times):.2f} s" for times in zip(*pairs, strict=True)]


def milliseconds_for(*commands):
    """They take turns, since a slow spell costs more than the difference between them."""

    def once(arguments):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    turns = [list(map(once, commands)) for _ in range(ATTEMPTS)]
    return [statistics.median(times) * 1e3 for times in zip(*turns, strict=True)]


if __name__ == "__main__":
    lines = [[TITLES[name], *medians(name)] for name in ("resnet50", "bert")]
    # Without -S, other packages' start-up hooks would have imported much of what strop needs.
    find_strop = f"import sys; sys.path.append({str(ROOT / 'python')!r})"
    bare, importing, helping = milliseconds_for(
        ["-S", "-c", find_strop],
        ["-S", "-c", f"{find_strop}; import strop"],
        [Path(sys.executable).with_name("strop"), "--help"],
    )
    note = (
        f"`python -S` alone starts in {bare:.0f} ms, and with `import strop` in {importing:.0f} ms. "
        f"`strop --help` takes {helping:.0f} ms."
    )
    publish_with_machine("startup", f"{table(['Model', 'Empty cache', 'Warm cache'], lines)}\n\n{note}")
