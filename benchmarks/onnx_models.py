"""Real ONNX models under `strop.onnx.InferenceSession` and ONNX Runtime's, with dynamic sizes and no tuning.

Both are in this process and take turns, with a pause in which the other's threads stop spinning.
"""

import functools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx_zoo as zoo
import onnxruntime
import strop.onnx
from figures import THREADS, publish_with_machine, table
from strop._cli.bench.turns import median_ratio, take_turns, time_calls

ROUNDS = 7
SECONDS_TO_SETTLE = 0.2


def compare(title, path, calls, checked=True):
    sessions, loads = [], []
    for runtime in (strop.onnx, onnxruntime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 3
        start = time.perf_counter()
        sessions.append(runtime.InferenceSession(path, options))
        loads.append(time.perf_counter() - start)
    for label, feeds in calls.items():
        pairs = zip(*(session.run(None, feeds) for session in sessions), strict=True)
        error = f"{max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs):.0e}" if checked else ""
        runs = [functools.partial(session.run, None, feeds) for session in sessions]
        turns = take_turns(time_calls, runs, ROUNDS, pause=SECONDS_TO_SETTLE).values()
        own, peer = (1e3 * statistics.median(each) for each in turns)
        ratio = 1 / median_ratio(*turns)
        yield (
            title,
            label,
            f"{own:.1f}",
            f"{peer:.1f}",
            f"{ratio:.2f}×",
            error,
            "{:.1f}, {:.1f}".format(*loads),
        )


def rows(folder):
    sizes = [(1, 16), (1, 128), (8, 64), (2, 384)]
    yield from compare(
        "MiniLM", zoo.minilm(), {f"{b} × {n} tokens": zoo.minilm_inputs(b, n) for b, n in sizes}
    )
    yield from compare("Piper", zoo.piper(), {"100 phonemes": zoo.piper_inputs(100)})
    yield from compare("Kokoro", zoo.kokoro(), {"20 tokens": zoo.kokoro_inputs(20)}, checked=False)
    yield from compare("Faster R-CNN", zoo.detector(folder), {"240 × 320": zoo.detector_inputs()})
    for dynamo, exporter in ((False, "TorchScript export"), (True, "Dynamo export")):
        calls = {"32 tokens": zoo.GPT2.inputs(1, 32, 0), "1 token after 128": zoo.GPT2.inputs(1, 1, 128)}
        yield from compare(f"GPT-2, {exporter}", zoo.GPT2.export(folder, dynamo), calls)
        steps = {"64 steps": {"x": zoo.normal(64, 1, 512)}}
        yield from compare(f"LSTM, {exporter}", zoo.lstm(folder, dynamo), steps)


def main(folder):
    header = ["Model", "Input", "strop, ms", "ONNX Runtime, ms", "Speed", "Difference", "Load, s"]
    times, path = table(header, list(rows(folder))), zoo.bert(folder)
    own, peer = (zoo.peak_megabytes(runtime, path) for runtime in ("strop.onnx", "onnxruntime"))
    memory = f"Loading and running BERT-base takes {own:.0f} MB, and {peer:.0f} MB under ONNX Runtime."
    publish_with_machine("onnx", f"{times}\n\n{memory}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["STROP_CACHE_DIR"] = temporary
        main(Path(temporary))
