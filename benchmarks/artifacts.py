"""A C program that is linked only to the runtime, against the same model in the process that compiled it."""

import functools
import operator
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx_zoo as zoo
import precision_zoo
import strop
from c_program import run_model
from figures import ROOT, THREADS, publish_with_machine, table
from strop._cli.bench.turns import speedup, take_turns, time_calls

ROUNDS = 21
TURN_SECONDS = 0.4


def line(title, path, inputs, folder):
    fast, artifact = strop.compile(path, threads=THREADS), folder / "model.strop"
    fast.save(artifact)
    sides = (
        lambda: time_calls(functools.partial(fast, *inputs), TURN_SECONDS) * 1e3,
        lambda: run_model([ROOT / "build/run_model"], artifact, inputs, TURN_SECONDS),
    )
    own, in_c = take_turns(operator.call, sides, ROUNDS, pause=0.01).values()
    outputs, loads, calls = zip(*in_c, strict=True)
    for output in outputs:
        np.testing.assert_array_equal(output, fast(*inputs).ravel())
    ratio, (low, high) = speedup(calls, own)
    times = (f"{statistics.median(each):.1f}" for each in (loads, own, calls))
    return [title, f"{artifact.stat().st_size / 1e6:.0f}", *times, f"{ratio:.2f}× ({low:.2f} to {high:.2f})"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder, lines = Path(temporary), []
        for depth in (18, 50):
            subject = precision_zoo.classifier(f"resnet{depth}.a1_in1k", folder, 1)
            lines.append(line(f"ResNet-{depth}", subject.path, list(subject.test[0].values()), folder))
        for length in (16, 128):
            lines.append(
                line(
                    f"MiniLM, {length} tokens",
                    zoo.minilm(),
                    list(zoo.minilm_inputs(1, length).values()),
                    folder,
                )
            )
    header = ["Model", "File, MB", "Load, ms", "In Python, ms", "In C, ms", "C's speed"]
    kilobytes = (ROOT / "build/libstrop_runtime.so").stat().st_size / 1e3
    publish_with_machine(
        "artifacts", f"{table(header, lines)}\n\n`libstrop_runtime.so` has {kilobytes:.0f} kB."
    )
