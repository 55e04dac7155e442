"""The suite in the C++ example, which links only ONNX Runtime, beside `strop.onnx`. The best turns count."""

import operator
import re
import subprocess

import quick
import strop.onnx
from figures import ROOT, publish_with_machine, table
from strop._cli.bench.turns import keep_freed_memory, take_turns, time_calls
from suite import TITLES

TURNS = 2
SECONDS = 0.7


def row(name):
    model = quick.exported(name)
    session = strop.onnx.InferenceSession(model.source)
    command = [ROOT / "build/onnxruntime_provider", strop.onnx.provider_library(), model.source, str(SECONDS)]
    sides = (
        lambda: list(map(float, re.findall(r"(\S+) ms", subprocess.check_output(command, text=True)))),
        lambda: 1e3 * time_calls(lambda: session.run(None, model.inputs), SECONDS),
    )
    in_cpp, in_python = take_turns(operator.call, sides, TURNS).values()
    (plain, provided), own = map(min, zip(*in_cpp, strict=True)), min(in_python)
    return [TITLES[name], f"**{plain / provided:.2f}×**", *(f"{each:.1f}" for each in (provided, plain, own))]


if __name__ == "__main__":
    keep_freed_memory()
    header = ["Model", "Speed-up", "With the provider, ms", "Without, ms", "`strop.onnx`, ms"]
    publish_with_machine("provider", table(header, map(row, TITLES)), "docs/provider.md")
