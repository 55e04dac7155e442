import csv
import html.parser
import json
import os
import re

import onnx
import pytest
import strop
from strop._cli.main import main
from support import dense_layer, normal, onnx_model, run_python

NAMES = ["<script>alert(1)</script>", '=1+1,"\n</title></svg><img src=x>']


def awkwardly_named():
    model = onnx_model(
        "(float[64, 24] x) => (float[64, 24] y) { h = MatMul(x, v) y = MatMul(h, w) }",
        v=normal(24, 40),
        w=normal(40, 24),
    )
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    return model


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_every_file(strop_json, tmp_path):
    onnx.save(awkwardly_named(), tmp_path / "<b>.onnx")
    files = [word for kind in ("html", "csv", "trace") for word in (f"--{kind}", tmp_path / kind)]
    facts = strop_json("explain", tmp_path / "<b>.onnx", *files)

    page = Page((tmp_path / "html").read_text())
    assert not page.tags & {"script", "img", "b", "link"}
    assert {"svg", "circle", "table", "pre"} <= page.tags
    assert all(name in page.text for name in NAMES)
    assert re.search(r"contract \[.*mul", page.text, re.DOTALL)
    targets = {f"#{value}" for key, value in page.attributes if key == "id"}
    assert {value for key, value in page.attributes if key in ("href", "src")} <= targets

    with open(tmp_path / "csv", newline="") as file:
        assert {row["layers"] for row in csv.DictReader(file)} == {NAMES[0], "'" + NAMES[1]}

    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert list(dict.fromkeys(event["name"] for event in events)) == NAMES
    assert all(event["ph"] == "X" and event["dur"] > 0 and event["ts"] >= 0 for event in events)
    assert sorted(kernel["layers"] for kernel in facts["kernels"]) == [[name] for name in NAMES]


def test_a_kernel_is_counted_at_the_sizes_of_the_call():
    facts = strop.compile(dense_layer()[0]).profile(normal(300, 24)).as_dict()
    [kernel] = facts["kernels"]
    assert (kernel["layers"], kernel["algorithm"], kernel["layout"]) == (
        ["MatMul", "Relu"],
        "direct",
        "row-major",
    )
    assert (kernel["flops"], kernel["bytes"]) == (2 * 300 * 24 * 40, 4 * (300 * 24 + 24 * 40 + 300 * 40))
    peaks = facts["peaks"]
    nanoseconds = max(
        kernel["flops"] / peaks["gflops"], kernel["bytes"] / peaks["gigabytes_per_second"]["L2"]
    )
    assert kernel["floor_milliseconds"] == pytest.approx(nanoseconds / 1e6)
    assert kernel["gflops"] == pytest.approx(kernel["flops"] / kernel["milliseconds"] / 1e6)
    assert kernel["share_of_roofline"] == pytest.approx(kernel["floor_milliseconds"] / kernel["milliseconds"])


@pytest.mark.usefixtures("inference")
def test_kernels_have_their_modules_names_and_come_by_time_lost():
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(16, 32, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 1)
            )
            self.cell = nn.RNN(36, 16)

        def forward(self, x):
            return self.cell(self.stem(x).reshape(8, 1, 36))[0]

    x = torch.randn(1, 16, 6, 6)
    profile = strop.compile(Model().eval(), (x,)).profile(x)
    kernels = profile.as_dict()["kernels"]
    [first] = [kernel for kernel in kernels if kernel["layers"] == ["stem.0", "stem.1", "stem.2"]]
    assert first["layout"] == "NCHW to NHWC"
    assert "stem.{0, 1, 2}" in profile
    [step] = [kernel for kernel in kernels if kernel["runs"] > 1 and "contract" in kernel["kind"]]
    assert (step["layers"], step["runs"], step["flops"]) == (["cell"], 8, 8 * 2 * 16 * 16)
    losses = [kernel["lost_milliseconds"] for kernel in kernels]
    assert losses == sorted(losses, reverse=True)


def test_a_file_that_cannot_be_written_is_named(tmp_path, capfd):
    onnx.save(dense_layer()[0], tmp_path / "m.onnx")
    assert main(["explain", str(tmp_path / "m.onnx"), "--html", str(tmp_path / "absent/page.html")]) == 1
    assert "absent/page.html: cannot write it: No such file" in capfd.readouterr().err


@pytest.mark.parametrize("variable", ["STROP_PERF_MAP", "PERF_BUILDID_DIR", "UNRELATED"])
def test_perf_is_told_where_each_kernel_is(tmp_path, variable):
    onnx.save(awkwardly_named(), tmp_path / "m.onnx")
    script = """
        import json, os, pathlib, sys, strop
        fast, names = strop.compile(sys.argv[1]), pathlib.Path(f"/tmp/perf-{os.getpid()}.map")
        code = [line.split()[0] for line in open("/proc/self/maps") if line.split()[1:5:3] == ["r-xp", "0"]]
        print(json.dumps([names.read_text().splitlines() if names.exists() else [], code]))
        names.unlink(missing_ok=True)
    """
    lines, code = json.loads(run_python(script, tmp_path / "m.onnx", env=os.environ | {variable: "1"}))
    ranges = [[int(end, 16) for end in each.split("-")] for each in code]
    for start, size in ([int(word, 16) for word in line.split()[:2]] for line in lines):
        assert any(low <= start < start + size <= high for low, high in ranges)
    assert any(line.endswith(f' strop "{NAMES[0]}"') for line in lines) == (variable != "UNRELATED")
