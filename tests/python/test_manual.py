"""The manual's examples in Python, on a small model and with short searches."""

import re
from pathlib import Path

import onnx
import pytest
import strop
import torch
from support import onnx_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_OTHER_HARDWARE = (".cuda()", "ray://head")


def examples_in(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in blocks if not any(sign in block for sign in NEEDS_OTHER_HARDWARE)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def forward(self, x=None, input_ids=None, attention_mask=None):
        return self.layer(input_ids * attention_mask if x is None else x)


def names_for(page):
    """What the examples take for granted."""
    model, x = Model(), torch.randn(4, 16)
    names = {"strop": strop, "torch": torch, "model": model, "x": x, "ids": x + 1, "mask": x + 2}
    names |= {"real_images": [x], "batches": [(x, torch.arange(4))] * 2}
    names |= {"optimiser": torch.optim.SGD(model.parameters(), lr=0.1)}
    if page.stem == "benchmarking":
        names["fast"] = strop.compile(model, (x,))
    return names | ({"x": x.numpy()} if page.stem == "onnx" else {})


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run_and_compile_something(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch._dynamo.reset()
    shape = "[1, 3, 224, 224]" if page.stem == "README" else "[4, 16]"
    onnx.save(onnx_model(f"(float{shape} x) => (float{shape} y) {{ y = Relu(x) }}"), "model.onnx")
    before, names = strop.stats().compilations, names_for(page)
    for example in examples_in(page):
        exec(compile(re.sub(r"\b(tune|num_trials)=\d+", r"\1=1", example), page.name, "exec"), names)
    assert strop.stats().compilations > before
