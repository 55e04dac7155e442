"""`strop bench MODEL`, with real engines. Nothing here depends on how fast they are."""

import csv
import json
import shutil

import onnx
import pytest
import strop
from strop._cli.main import main
from support import convolutions, dense_layer

BRIEFLY = "--benchmark-repeat", 6, "--benchmark-warmup-rounds", 1, "--min-repeat-ms", 1

WRONG_KERNEL = """
import strop, torch

@torch.library.custom_op("bench_tests::squash", mutates_args=())
def squash(x: torch.Tensor) -> torch.Tensor:
    return x / (1 + x.abs())

squash.register_fake(torch.empty_like)
strop.define(squash)(lambda x: x / (1 + x.clamp(min=-2).abs()))

def make():
    print("noise on stdout")
    return (lambda x: squash(x) * 2), (torch.linspace(-3, 3, 60),)
"""

AWKWARD = """
import sys, torch
from beside_it import WIDTH

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout = torch.nn.Conv2d(3, WIDTH, 1), torch.nn.Dropout()

    def forward(self, x):
        return self.dropout(self.conv(x.add_(1)).view(1, -1))

def training():
    return Net(), torch.randn(1, 3, 5, 5)

def exits():
    sys.exit(0)

def writes_and_views():
    return Net().eval(), torch.randn(1, 3, 5, 5)
"""

TORCHBENCH = """
import torch
from ...util import Base

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = torch.nn.Embedding(50, 24), torch.nn.Linear(24, 40)

    def forward(self, ids, scale, extras):
        return {"y": self.layer(self.table(ids)).relu() * scale + extras["shift"]}

class Model(Base):
    def get_module(self):
        ids = torch.randint(50, (self.batch_size, 9))
        return Net(), {"ids": ids, "scale": 2.0, "extras": {"shift": torch.randn(40)}}
"""

BASE = """
class Base:
    def __init__(self, test, device, batch_size=None, extra_args=()):
        assert (test, device) == ("eval", "cpu")
        self.batch_size = batch_size or 1
"""


@pytest.fixture
def bench(capfd, tmp_path, monkeypatch):
    """Gives the exit status, and the report's rows by model and engine."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        status = main(["bench", *map(str, (*args, *BRIEFLY)), "--json"])
        models = json.loads(capfd.readouterr().out)["models"]
        return status, [m | {row["engine"]: row for row in m.get("engines", [])} for m in models]

    return run


def test_every_peer_that_reads_onnx_is_checked_and_timed(bench):
    onnx.save(convolutions(), "=1+1.onnx")
    status, [model] = bench("=1+1.onnx", "--against", "all,strop", "--concurrency", 2, "--csv", "log.csv")
    assert (status, model["reference"]) == (0, "onnxruntime")
    assert model["eager"]["failure"] == "it does not run ONNX models"
    for row in (model[name] for name in ("strop", "onnxruntime", "openvino", "ncnn", "tvm", "strop again")):
        assert (row["failure"], len(row["rounds_ms"])) == (None, 6)
        assert all(
            0 < row["min_ms"] <= row[f"{kind}_ms"] <= row["max_ms"] for kind in ("median", "mean", "p99")
        )
        assert min(row[key] for key in ("speedup", "iter_per_sec", "compile_seconds", "peak_megabytes")) > 0
    own = model["strop"]
    assert own["speedup_low"] < own["speedup"] < own["speedup_high"]
    assert 0 < own["compiled_share"] < 1
    assert model["fastest_peer"] != "strop again"
    with open("log.csv", newline="") as file:
        first, *others = csv.DictReader(file)
    assert (first["model"], len(others)) == ("'=1+1.onnx", 8)
    assert float(first["iter_per_sec"]) == own["iter_per_sec"]
    assert first["timestamp"].endswith("+00:00")


def test_a_wrong_kernel_gets_a_histogram_and_no_speedup(tmp_path, capfd):
    (tmp_path / "model.py").write_text(WRONG_KERNEL)
    assert main(["bench", f"{tmp_path}/model.py:make", "--against", "eager", *map(str, BRIEFLY)]) == 1
    lines = capfd.readouterr().out.splitlines()
    assert [line.split()[:2] for line in lines[2:5]] == [
        ["strop", "-"],
        ["torch.compile", "-"],
        ["eager", "1.00x"],
    ]
    complaint = (
        "strop: its result differs from eager's: output 0 is off by more than 0.0001 in 10 of 60 elements"
    )
    assert lines[lines.index(complaint) + 1].split()[:5] == ["error", "0", "to", "1e-06", "50"]


def test_a_failure_stops_nothing_else_and_counts_only_if_it_is_strops(bench, tmp_path, monkeypatch):
    stand_ins = tmp_path / "broken peers"
    stand_ins.mkdir()
    (stand_ins / "ncnn.py").write_text(
        "import signal; signal.raise_signal(signal.SIGHUP); import absent_package"
    )
    (stand_ins / "tvm.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.syspath_prepend(stand_ins)
    onnx.save(dense_layer()[0], "good.onnx")
    status, [model] = bench("good.onnx", "--against", "ncnn,tvm", "--batch-size", 5)
    assert (status, model["inputs"], model["fastest_peer"]) == (0, {"x": [5, 24]}, None)
    assert model["ncnn"]["failure"] == "the Python package 'absent_package' is not installed"
    assert model["tvm"]["failure"] == "its process ended: Killed"
    assert model["strop"]["error"] < 1e-6

    status, [absent, good] = bench("absent.onnx", "good.onnx", "--against", "onnxruntime")
    assert (status, good["strop"]["failure"]) == (1, None)
    assert "No such file" in absent["failure"]

    status, [model] = bench("good.onnx", "--against", "onnxruntime", "--timeout", 0.001)
    assert (status, model["reference"]) == (1, None)
    assert model["strop"]["failure"].startswith("it gave no answer in 0.001 s")


@pytest.mark.soak
def test_awkward_models_are_checked_or_refused_with_the_reason(bench, tmp_path):
    (tmp_path / "model.py").write_text(AWKWARD)
    (tmp_path / "beside_it.py").write_text("WIDTH = 4")
    names = (f"model.py:{name}" for name in ("training", "exits", "writes_and_views"))
    status, [training, exits, good] = bench(*names, "--against", "eager")
    assert (status, exits["failure"]) == (1, "SystemExit: 0")
    assert "training mode" in training["failure"]
    assert [row["failure"] for row in good["engines"]] == [None] * 3


@pytest.mark.soak
def test_a_torchbench_model_is_extracted_tuned_elsewhere_and_evaluated(bench, tmp_path):
    folder = tmp_path / "suite_of_tests/models/net"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(TORCHBENCH)
    (folder.parents[1] / "__init__.py").touch()
    (folder.parents[1] / "util.py").write_text(BASE)
    flags = folder, "--batch-size", 3, "--disallowed-op", "aten::embedding"
    with pytest.warns(strop.StropWarning, match="embedding.*the options disallow it"):
        _, [extracted] = bench(*flags, "--mode", "extract", "--work-dir", "first")
    assert [task["flops"] for task in extracted["tasks"]] == [2 * 3 * 9 * 24 * 40]

    shutil.move("first", "second")
    with pytest.warns(strop.StropWarning, match="embedding"):
        _, [tuned] = bench("--mode", "tune", "--work-dir", "second", "--num-trials", 4)
    assert tuned["candidates"] > 0

    shutil.rmtree("second/extracted")
    peers = "torchscript,onnxruntime"
    status, [model] = bench(*flags, "--mode", "eval", "--work-dir", "second", "--against", peers)
    assert (status, [row["failure"] for row in model["engines"]]) == (0, [None] * 4)
    assert (model["strop"]["tuned_kernels"], model["strop"]["fallbacks"]) == (1, 1)


def test_an_onnx_model_goes_through_the_stages(bench):
    onnx.save(dense_layer()[0], "m.onnx")
    flags = "m.onnx", "--batch-size", 64, "--work-dir", "work", "--against", "onnxruntime"
    with pytest.warns(strop.StropWarning, match="is empty, so strop is untuned"):
        assert bench(*flags, "--mode", "eval")[1][0]["strop"]["tuned_kernels"] == 0
    assert main(["bench", "--mode", "tune", "--work-dir", "work"]) == 1
    assert bench(*flags, "--mode", "extract")[0] == bench(*flags, "--mode", "tune", "--num-trials", 4)[0] == 0
    assert bench(*flags, "--mode", "eval")[1][0]["strop"]["tuned_kernels"] == 1


def test_tasks_are_tuned_in_the_precision_that_they_were_extracted_in(bench, strop_json):
    onnx.save(dense_layer()[0], "m.onnx")
    flags = "m.onnx", "--batch-size", 64, "--work-dir", "work", "--precision", "int8"
    assert bench(*flags, "--mode", "extract")[0] == 0
    assert bench("--mode", "tune", "--work-dir", "work", "--num-trials", 8)[0] == 0
    assert any(k["tuned"] and k["precision"] == "int8" for k in strop_json("explain", *flags)["kernels"])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "name a MODEL"),
        ("m --mode tune", "needs --work-dir"),
        ("m --mode eval --tune 5", "does not tune"),
        ("m --tune -1", "--tune must be a number above 0"),
        ("m --against eager,glow", "'glow' is not one of eager"),
        ("m --disallowed-op aten::embeding", "did you mean 'embedding'"),
        ("m --min-repeat-ms nan", "is not a number from 0"),
        ("kernels --device tpu", "no back end for 'tpu'"),
    ],
)
def test_bad_flags_are_refused_at_once(capfd, args, message):
    with pytest.raises(SystemExit):
        main(["bench", *args.split()])
    assert message in capfd.readouterr().err
