"""PyTorch's own samples of its operators. `--all-operators` runs every one, and not a seeded slice."""

import random
import re
from pathlib import Path

import opinfo
import pytest
import torch

DOCS = Path(__file__).parents[2] / "docs"
SLICE = {torch.float32: 60, torch.int64: 16, torch.bool: 10, torch.bfloat16: 20}
GRADIENTS_IN_SLICE = 20
SAMPLES_IN_SLICE = 8
STEP_OF_THE_COUNT = 16
GAPS_OF_OLD_PYTORCH = {"nn.functional.bilinear"} if torch.__version__ < "2.16" else set()
HAS_MORE_GAPS = torch.__version__ < "2.13"


def known_gaps(dtype):
    """A name in the manual's table may be followed by the only types that it is a gap for."""
    table = (DOCS / "operators.md").read_text().split("## Known gaps")[1].split("\n## ")[0]
    rows = "".join(line.split("|")[2] for line in table.splitlines() if line.startswith("| "))
    entries = re.findall(r"`([\w.-]+)`(?: \(([\w, ]+)\))?", rows)
    return GAPS_OF_OLD_PYTORCH | {
        name for name, types in entries if not types or str(dtype).removeprefix("torch.") in types.split(", ")
    }


def gradient_gaps():
    text = (DOCS / "training.md").read_text()
    return re.findall(r"`([\w.]+)`", text.split("The gradients of these operators")[1])


def pytest_generate_tests(metafunc):
    if "differentiable" in metafunc.fixturenames:
        gaps = known_gaps(torch.float32)
        every = [
            op
            for op in opinfo.operators(torch.float32)
            if op.supports_autograd and opinfo.name_of(op) not in gaps
        ]
        count = len(every) if metafunc.config.getoption("all_operators") else GRADIENTS_IN_SLICE
        metafunc.parametrize("differentiable", random.Random(0).sample(every, count), ids=opinfo.name_of)
    if "op" not in metafunc.fixturenames:
        return
    cases = []
    for dtype, count in SLICE.items():
        every = opinfo.operators(dtype)
        chosen = (
            every if metafunc.config.getoption("all_operators") else random.Random(0).sample(every, count)
        )
        cases += [
            pytest.param(op, dtype, id=f"{str(dtype).removeprefix('torch.')}-{opinfo.name_of(op)}")
            for op in chosen
        ]
    metafunc.parametrize(("op", "dtype"), cases)


def test_an_operator_is_right_and_compiles_unless_it_is_a_known_gap(op, dtype, request):
    complete = request.config.getoption("all_operators")
    status, detail = opinfo.sweep(op, dtype, None if complete else SAMPLES_IN_SLICE)
    assert status != "wrong", detail
    if HAS_MORE_GAPS:
        return
    if opinfo.name_of(op) not in known_gaps(dtype):
        assert status == "compiles", detail
    elif complete:
        assert status != "compiles", "it is no longer a gap"


def test_a_gradient_is_right_and_compiles_unless_it_is_a_known_gap(differentiable, request):
    complete = request.config.getoption("all_operators")
    status, detail = opinfo.sweep_gradients(differentiable, None if complete else SAMPLES_IN_SLICE)
    assert status != "wrong", detail
    assert status != "falls back" or HAS_MORE_GAPS or opinfo.name_of(differentiable) in gradient_gaps(), (
        detail
    )


def test_four_fifths_of_the_operators_compile(request):
    every = opinfo.operators(torch.float32)
    chosen = every if request.config.getoption("all_operators") else every[::STEP_OF_THE_COUNT]
    left = [opinfo.name_of(op) for op in chosen if not opinfo.compiles_one_sample(op)]
    assert len(left) <= len(chosen) / 5, left
