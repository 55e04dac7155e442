"""The manual's examples, on a small model and with short searches; and its links."""

import glob
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
import torch
from language_models import checkpoint
from strop._cli.main import _parse, main
from support import dense_layer, normal, onnx_model

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_OTHER_HARDWARE = (".cuda()", "torch.cuda.", "ray://head")
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTED_ELSEWHERE = {"--runner", "--suite", "kernels", "--generate"}
"""Commands with these words need servers or minutes, so here they are only parsed."""


def blocks_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def examples_in(page):
    blocks = blocks_in(page, "python") if page.stem != "provider" else []  # it changes its process for good
    return [block for block in blocks if not any(sign in block for sign in NEEDS_OTHER_HARDWARE)]


def commands_in(page):
    lines = (line for block in blocks_in(page, "sh") for line in block.splitlines())
    return [line.removeprefix("strop ") for line in lines if line.startswith("strop ")]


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
    names |= {"real_images": [x]}
    if page.stem == "benchmarking":
        names["fast"] = strop.compile(model, (x,))
    return names | ({"x": x.numpy()} if page.stem == "onnx" else {})


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run_and_compile_something(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch._dynamo.reset()
    shape = "[1, 3, 224, 224]" if page.stem == "README" else "[4, 16]"
    onnx.save(onnx_model(f"(float{shape} x) => (float{shape} y) {{ y = Relu(x) }}"), "model.onnx")
    if CHAT in page.read_text():
        checkpoint("llama", CHAT)  # a folder comes before a name
    before, names = strop.stats().compilations, names_for(page)
    for example in examples_in(page):
        exec(compile(re.sub(r"\b(tune|num_trials)=\d+", r"\1=1", example), page.name, "exec"), names)
    assert strop.stats().compilations > before


def shortened(command):
    """Its words, as a shell would expand them."""
    command = re.sub(r"timm/\S+|\bresnet50\b|\bMODEL\b", "model.onnx", command)
    command = re.sub(r"(--seconds|--tune|--num-trials) \d+", r"\1 1", command)
    words = [each for word in shlex.split(command, comments=True) for each in glob.glob(word) or [word]]
    return words + ["--benchmark-repeat", "1"] * (words[0] == "bench")


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.stem)
def test_a_pages_commands_succeed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_layer()[0], "model.onnx")
    if CHAT in page.read_text():
        checkpoint("llama", CHAT)
    Path("samples").mkdir()
    np.save("samples/first.npy", normal(4, 24))
    for words in map(shortened, commands_in(page)):
        if TESTED_ELSEWHERE.intersection(words):
            _parse(words)
        else:
            assert main(words) == 0, words


@pytest.mark.parametrize(
    ("language", "header", "before"),
    [("c", "runtime.h", "#include <stdio.h>\nfloat* pixels;"), ("cpp", "compiler.h", "")],
)
def test_the_native_examples_compile(language, header, before, tmp_path):
    [example] = blocks_in(ROOT / "docs/deployment.md", language)
    source = tmp_path / f"example.{language}"
    source.write_text(f"#include <strop/{header}>\n{before}\nint main() {{\n{example}}}\n")
    standard = "-std=c99" if language == "c" else "-std=c++20"
    subprocess.run(["gcc", standard, "-fsyntax-only", "-Werror", "-I", ROOT / "include", source], check=True)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_architecture_shows_the_real_text_of_its_convolution(capsys):
    page = ROOT / "docs/architecture.md"
    exec(blocks_in(page, "python")[0], {"strop": strop, "torch": torch})
    printed = capsys.readouterr().out
    section = page.read_text().split("**The imported graph.**")[1].split("**Loop IR")[0]
    levels = re.findall(r"^```\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    assert len(levels) == 3
    for text in levels:
        assert text in printed
