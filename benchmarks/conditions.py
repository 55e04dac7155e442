"""The suite through ONNX, untuned: at batch 8, on 1 thread, with AVX2, and with many callers."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from figures import THREADS, engines_of, publish_with_machine, strop_bench, table
from strop._cli.bench.onnx_peers import export
from strop._cli.inputs import InputRequest
from strop._cli.models import load_model
from suite import TITLES

ROUNDS = 10
SERVED = ("resnet50", "mobilenet_v2", "bert", "lstm")
CALLERS = (2, 8)
WITHOUT_AVX512 = {"LD_PRELOAD": str(Path(__file__).parents[1] / "build/libhide_avx512.so")}


def exported(folder, batch):
    def path(name):
        return export(load_model(name, InputRequest(batch=batch)), tempfile.mkdtemp(dir=folder)).source

    return {name: path(name) for name in TITLES}


def measure(name, paths, *flags, peers="onnxruntime,openvino", threads=THREADS):
    flags = (
        "--against",
        peers,
        "--threads",
        threads,
        "--benchmark-repeat",
        ROUNDS,
        "--benchmark-warmup-rounds",
        1,
        *flags,
    )
    return map(engines_of, strop_bench(name, *paths, *flags)["models"])


def speedups(name, paths, *flags, **settings):
    return [rows["strop"]["speedup"] for rows in measure(name, paths.values(), *flags, **settings)]


def conditions(single, batched):
    columns = {
        "Batch 1": speedups("untuned", single),
        "Batch 8": speedups("batched", batched),
        "1 thread": speedups("one_thread", single, threads=1),
    }
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    if has_avx512 and subprocess.run(["true"], env=WITHOUT_AVX512).returncode == 0:  # or it says why not
        with mock.patch.dict(os.environ, WITHOUT_AVX512):
            columns["AVX2"] = speedups("avx2", single)
    cells = [[f"{x:.2f}×" for x in (*own, statistics.geometric_mean(own))] for own in columns.values()]
    return table(["Model", *columns], zip([*TITLES.values(), "Geometric mean"], *cells, strict=True))


def serving(paths):
    lines = []
    for callers in CALLERS:
        flags = "--concurrency", callers, "--min-repeat-ms", 1000
        models = measure(f"callers_{callers}", map(paths.get, SERVED), *flags, peers="onnxruntime")
        for name, rows in zip(SERVED, models, strict=True):
            pairs = [[f"{row[key]:.1f}" for row in rows.values()] for key in ("iter_per_sec", "p99_ms")]
            lines.append([TITLES[name], callers, *pairs[0], *pairs[1]])
    header = ["strop, calls a second", "ONNX Runtime", "strop, p99 in ms", "ONNX Runtime"]
    return table(["Model", "Callers", *header], lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        files = exported(temporary, 1)
        publish_with_machine("conditions", conditions(files, exported(temporary, 8)))
        publish_with_machine("serving", serving(files))
