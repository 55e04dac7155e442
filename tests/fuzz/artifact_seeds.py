"""Seeds for the fuzzer of artifacts: small models with control flow."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import strop
from onnx_dynamic import CASES

for number, make in enumerate(CASES.values()):
    model, calls = make()
    strop.compile(model, tuple(calls[0])).save(Path(sys.argv[1], f"seed{number}"))
