"""The suite in the C++ example, which links only ONNX Runtime, beside `strop.onnx`. The best turns count."""

import re
import subprocess

import quick
import strop.onnx
from figures import ROOT, publish_with_machine, table
from strop._cli.bench.turns import keep_freed_memory, time_calls
from suite import TITLES

TURNS = 2
SECONDS = 0.7


def row(name):
    model = quick.exported(name)
    session = strop.onnx.InferenceSession(model.source)
    command = [ROOT / "build/onnxruntime_provider", strop.onnx.provider_library(), model.source, str(SECONDS)]
    turns = []
    for _ in range(TURNS):
        text = subprocess.check_output(command, text=True)
        own = 1e3 * time_calls(lambda: session.run(None, model.inputs), SECONDS)
        turns.append([*map(float, re.findall(r"(\S+) ms", text)), own])
    plain, provided, own = map(min, zip(*turns, strict=True))
    return [TITLES[name], f"**{plain / provided:.2f}×**", provided, plain, own]


if __name__ == "__main__":
    keep_freed_memory()
    header = ["Model", "Speed-up", "With the provider, ms", "Without, ms", "`strop.onnx`, ms"]
    publish_with_machine("provider", table(header, map(row, TITLES)), "docs/provider.md")
