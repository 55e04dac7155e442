"""`strop run`, `tune`, `explain` and `doctor`."""

import importlib.metadata

import onnx
import pytest
import strop
from strop._cli.main import main
from support import dense_layer


@pytest.fixture
def path(tmp_path):
    onnx.save(dense_layer()[0], tmp_path / "my model.onnx")
    return tmp_path / "my model.onnx"


@pytest.mark.parametrize("shape", ["x=7x24", "x=7,24", "x=[7, 24]", "x = 7 × 24"])
def test_run(strop_json, path, shape):
    assert strop_json("run", path, "--input-shape", shape)["outputs"][0]["shape"] == [7, 40]


def test_tune_then_explain(strop_json, path):
    assert strop_json("tune", path, "--seconds", 1, "--input-shape", "x=64x24")["candidates"] > 0
    [kernel] = strop_json("explain", path, "--input-shape", "x=64x24", "--profile")["kernels"]
    assert kernel["tuned"]
    assert kernel["milliseconds"] > 0
    assert "contract" in strop_json("explain", path, "--source", "kernels")["source"]


def test_explain_prints_a_gpus_source(strop_json, path):
    assert "__global__" in strop_json("explain", path, "--target", "cuda:sm_90", "--source", "cuda")["source"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent.onnx"], "absent.onnx: cannot read it: No such file"),
        (["absent.py:make"], "absent.py: there is no such file"),
        (
            ["resnet81"],
            "no such file, and no architecture of that name in torchvision or timm or transformers",
        ),
        (["."], "a folder, not a file"),
        (["my model.onnx", "--input-shape", "x=9999999999999x24"], "a size is from 0 to"),
        (["my model.onnx", "--input-shape", "image=1x24"], "there is no input 'image'; the inputs are x"),
    ],
)
def test_an_error_is_one_line(path, monkeypatch, capfd, args, message):
    monkeypatch.chdir(path.parent)
    assert main(["run", *args]) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert message in line


def test_the_version_and_the_doctor_tell_what_a_report_needs(strop_json, cache, capfd, monkeypatch):
    with pytest.raises(SystemExit):
        main(["--version"])
    version = capfd.readouterr().out
    assert version.startswith(f"strop {importlib.metadata.version('strop')} (Python 3.")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    facts = strop_json("doctor")
    assert facts["problems"] == {"compiling": None, "tuning": None, "torch.compile": None}
    assert str(cache) in facts["cache"]
    assert "OMP_NUM_THREADS=1" in facts["variables"]
    assert "LLVM 19" in facts["built_with"]
    assert facts["opencl"].startswith("opencl:0 (")
    target = strop.compile(dense_layer()[0]).explain().as_dict()["target"]  # with its extensions
    assert f"{target})" in version
    assert facts["processor"].endswith(f", {target}")


def test_the_doctor_reports_a_crash_and_a_damaged_database(tmp_path, cache, capfd, monkeypatch):
    cache.mkdir()
    (cache / "tuning.db").write_text("no database, but long enough to be taken for a damaged one")
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(2, b'a broken installation'); os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert main(["doctor"]) == 1
    report = capfd.readouterr().out
    assert "compiling fails: status -6\na broken installation" in report
    assert "file is not a database" in report
