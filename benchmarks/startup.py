"""From starting Python to ResNet-50's first result from ONNX, with nothing on PATH."""

import statistics
import subprocess
import sys
import tempfile
import time

from figures import THREADS, publish_with_machine, table
from strop._cli.bench.onnx_peers import export
from strop._cli.inputs import Wishes
from strop._cli.models import load_model

ATTEMPTS = 5
SCRIPT = f"""
import sys, numpy, strop
strop.compile(sys.argv[1], threads={THREADS})(numpy.ones((1, 3, 224, 224), numpy.float32))
"""


def seconds_to_first_result(path, cache):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", SCRIPT, path], env={"PATH": "", "STROP_CACHE_DIR": cache}, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = export(load_model("resnet50", Wishes()), folder).source
        pairs = [[seconds_to_first_result(path, f"{folder}/{i}") for _ in range(2)] for i in range(ATTEMPTS)]
    medians = [f"{statistics.median(times):.2f} s" for times in zip(*pairs, strict=True)]
    publish_with_machine("startup", table(["Empty cache", "Warm cache"], [medians]))
