"""Saving and loading."""

import collections
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
import torch
from onnx_dynamic import CASES, ints
from onnx_standard import assert_same
from strop._cli.main import main
from support import dense_layer, in_own_process, normal, onnx_model, relative_error, run_python

FOREIGN = "x86-64" if os.uname().machine == "aarch64" else "aarch64"
OWN = os.uname().machine.replace("_", "-")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.strop"


def saved(fast, path):
    fast.save(path)
    return strop.load(path)


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("name", CASES)
def test_control_flow_and_dynamic_sizes_are_saved(name, path):
    model, calls = CASES[name]()
    fast = strop.compile(model)
    expected = [fast(*inputs) for inputs in calls]
    loaded = saved(fast, path)
    for inputs, results in zip(calls, expected, strict=True):
        assert_same(as_list(loaded(*inputs)), as_list(results), rtol=0, atol=0)


def test_a_call_that_needs_another_compilation_is_refused_and_never_wrong(path):
    model = onnx_model(
        "(float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    with pytest.raises(strop.Error, match="first call"):
        strop.compile(model).save(path)
    x = normal(2, 3)
    loaded = saved(strop.compile(model, (x, ints(1))), path)
    np.testing.assert_allclose(loaded(x, ints(1)), x.sum(1), rtol=1e-6)
    with pytest.raises(strop.UnsupportedError, match="input 'axes' has other values"):
        loaded(x, ints(0))

    model = onnx_model("(float[n] x, float[m] y) => (float[] z) { z = Add(x, y) }")
    with pytest.raises(strop.UnsupportedError, match="make such a call first"):
        saved(strop.compile(model), path)(normal(3), normal(1))
    examples = normal(3), normal(1)
    strop.compile(model, examples, target=FOREIGN).save(path, strop.compile(model, examples))
    np.testing.assert_array_equal(strop.load(path)(*examples), examples[0] + examples[1])


def test_an_artifact_stands_alone_and_its_weights_are_mapped(tmp_path, path):
    table = normal(5000, 256)
    model = onnx_model("(int64[n] ids) => (float[n, 256] y) { y = Gather(table, ids) }", table=table)
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source/m.onnx", save_as_external_data=True)
    strop.compile(tmp_path / "source/m.onnx").save(path)
    shutil.rmtree(tmp_path / "source")
    code = """
        import sys, numpy, strop
        model = strop.load(sys.argv[1])
        print(model(numpy.array([7]))[0, 3], "torch" in sys.modules, open("/proc/self/maps").read())
    """
    value, has_torch, maps = run_python(code, path).split(" ", 2)
    assert (np.float32(value), has_torch) == (table[7, 3], "False")
    assert str(path) in maps
    assert "libstrop_llvm" not in maps
    with pytest.raises(strop.InputError, match="index out of range"):
        strop.load(path)(ints(5000))


def test_several_targets_share_a_file(path, tmp_path, strop_json):
    model, reference = dense_layer()
    onnx.save(model, tmp_path / "m.onnx")
    native = strop.compile(model).explain().as_dict()["target"]
    targets = list(dict.fromkeys([FOREIGN, native, OWN]))
    report = strop_json(
        "build", tmp_path / "m.onnx", "-o", path, "--target", targets[0], "--target", ",".join(targets[1:])
    )
    assert (report["targets"], report["inputs"][0]["shape"]) == (targets, [-1, 24])
    loaded = strop.load(path)
    assert loaded.explain().as_dict()["target"] == native
    assert relative_error(loaded(x=normal(5, 24)), reference(normal(5, 24))) < 1e-6
    assert strop_json("run", path, "--batch-size", 3)["outputs"][0]["shape"] == [3, 40]
    assert strop_json("bench", path, "--benchmark-repeat", 1)["models"][0]["engines"][0]["median_ms"] > 0
    fixed = strop_json("build", tmp_path / "m.onnx", "-o", path, "--input-shape", "x=2x24")
    assert fixed["outputs"][0]["shape"] == [2, 40]
    fast = strop.compile(model)
    with pytest.raises(strop.Error, match="is there twice"):
        fast.save(path, fast)
    with pytest.raises(strop.Error, match="differ in their inputs or outputs"):
        fast.save(path, strop.compile(model, shapes={"x": (2, 24)}, target=FOREIGN))


@pytest.mark.parametrize("from_pytorch", [False, True])
def test_another_processors_program_is_saved_and_inspected_but_says_why_it_cannot_run(
    from_pytorch, path, strop_json
):
    model, x = (
        (torch.nn.Linear(24, 40), torch.randn(2, 24)) if from_pytorch else (dense_layer()[0], normal(2, 24))
    )
    fast = strop.compile(model, (x,), target=FOREIGN)
    assert FOREIGN in fast.explain()
    assert ("fmla" in fast.source("asm")) == (FOREIGN == "aarch64")
    with pytest.raises(strop.Error, match=f"compiled for {FOREIGN}, and this processor lacks"):
        fast(x)
    fast.save(path)
    assert strop_json("explain", path)["kernels"] == fast.explain().as_dict()["kernels"]
    with pytest.raises(strop.Error, match=f"can run none of its targets: {FOREIGN} needs"):
        strop.load(path)
    with pytest.raises(strop.InputError, match="give a runner"):
        strop.compile(model, (x,), target=FOREIGN, tune=1)
    with pytest.raises(ValueError, match="needs the whole model"):
        strop.enable(target=FOREIGN)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 4]) + data[-8:], "checksum does not match"),
        (
            lambda data: data[:8] + b"\3" + data[9:],
            "format 3, and this strop reads only up to 2: it is from a newer",
        ),
        (lambda data: data.replace(b"\r\n", b"\n"), "no strop artifact"),
    ],
)
def test_a_damaged_file_names_the_cause(spoil, cause, path, capfd):
    strop.compile(dense_layer()[0]).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(strop.Error, match=f"model.strop: .*{cause}"):
        strop.load(path)
    assert main(["run", str(path)]) == 1
    assert cause in capfd.readouterr().err


def test_saving_over_a_loaded_file_is_safe_and_writing_into_it_is_noticed(path):
    model, reference = dense_layer()
    loaded, x = saved(strop.compile(model), path), normal(1, 24)
    again = saved(strop.compile(model, opt_level=1), path)
    os.utime(path, (1, 1))
    for model in (loaded, again):
        assert relative_error(model(x), reference(x)) < 1e-6
    for other in (path.read_bytes()[:-1] + b"!", b"gone"):
        path.write_bytes(other)
        with pytest.raises(strop.Error, match="was written to after it was loaded"):
            again(x)


def test_saving_follows_a_link_and_keeps_the_permissions(path, tmp_path):
    path.touch(0o600)
    (tmp_path / "link").symlink_to(path)
    strop.compile(dense_layer()[0]).save(tmp_path / "link")
    assert (path.stat().st_size > 0, path.stat().st_mode & 0o777) == (True, 0o600)


def test_an_unusual_example_is_saved_beside_the_usual_call(path):
    model, reference = dense_layer()
    fast = strop.compile(model, normal(0, 24))
    loaded = saved(fast, path)
    assert loaded(normal(0, 24)).shape == (0, 40)
    assert relative_error(loaded(normal(3, 24)), reference(normal(3, 24))) < 1e-6
    with pytest.warns(strop.StropWarning, match=f"kinds of call that the one for {FOREIGN} has not"):
        fast.save(path, strop.compile(model, target=FOREIGN))


@in_own_process
def fail_to_write(path):
    fast = strop.compile(dense_layer()[0])
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    with pytest.raises(strop.Error, match="cannot write it: File too large"):
        fast.save(path)


def test_a_write_that_fails_leaves_the_older_file(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/m.strop").write_text("older")
    fail_to_write(path=str(tmp_path / "out/m.strop"))
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["older"]


def test_a_file_of_the_first_format_still_runs():
    """It is y = tanh(a) after `n` steps of a = sin(a @ w), from x[batch, 4], for x86-64 and aarch64."""
    loaded, x, w = (
        strop.load(Path(__file__).parents[1] / "stored/artifact1.strop"),
        normal(3, 4),
        normal(4, 4, seed=1),
    )
    assert relative_error(loaded(x, np.array(2)), np.tanh(np.sin(np.sin(x @ w) @ w))) < 1e-5


Pair = collections.namedtuple("Pair", "first second")


class Awkward(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 8, 3)

    def forward(self, images, extra, scale=2):
        y = self.convolution(images) * scale + extra["bias"][0] / images.shape[0]
        views = Pair(y.flatten(2).transpose(1, 2), images[:, 1])
        return {"y": y, "views": views, "again": [y, self.convolution.bias, extra["bias"][1]], "none": None}


@pytest.mark.usefixtures("inference")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_pytorch_model_keeps_its_nesting_views_and_dynamic_sizes(layout, path):
    def inputs(batch):
        return (
            torch.randn(batch, 3, 7, 7).to(memory_format=layout),
            {"bias": [torch.randn(5), torch.randn(2, 3).T]},
            3,
        )

    model = Awkward().eval()
    loaded = saved(strop.compile(model, inputs(2), dynamic={"images": [0]}), path)
    for call in map(inputs, (1, 2, 5)):
        expected = model(*call)
        torch.testing.assert_close(loaded(*call), expected | {"views": tuple(expected["views"])})
    images, extra, _ = inputs(2)
    torch.testing.assert_close(loaded(images, scale=3, extra=extra).y, model(images, extra, 3)["y"])
    assert loaded(images, extra, 3)[0].shape == (2, 8, 5, 5)
    names = [
        terminal["name"] for side in ("inputs", "outputs") for terminal in loaded.explain().as_dict()[side]
    ]
    assert names[:5] == ["images", "extra.bias.0", "extra.bias.1", "y", "views.0"]
    for wrong, cause in [
        ((images, extra, 2), "compiled for 3"),
        ((images, {}, 3), "a dict of 'bias'"),
        ((images[:, :2], extra, 3), "has shape"),
    ]:
        with pytest.raises(strop.InputError, match=cause):
            loaded(*wrong)


@pytest.mark.usefixtures("inference")
def test_what_tracing_assumed_is_still_checked_and_random_numbers_still_vary(path):
    def function(x):
        return torch.rand_like(x) if x.shape[0] % 2 == 0 else x + 1

    loaded = saved(strop.compile(function, (torch.zeros(64),), dynamic=True), path)
    assert not loaded(torch.zeros(32)).equal(loaded(torch.zeros(32)))
    with pytest.raises(strop.InputError, match="traced for sizes where"):
        loaded(torch.zeros(33))


@pytest.mark.usefixtures("inference")
@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.linalg.svdvals(x + 1).relu(), r"leaves these to PyTorch: aten\.\w*svd"),
        (lambda x: x.add_(1) * 2, "writes to x"),
    ],
)
def test_a_model_that_needs_pytorch_is_refused(function, cause, path):
    with pytest.raises(strop.UnsupportedError, match=cause):
        strop.compile(function, (torch.randn(3, 3),)).save(path)
    assert not path.exists()


@pytest.mark.usefixtures("inference")
def test_an_artifact_works_out_sizes_as_python_does(path):
    def function(x):
        return torch.nn.functional.interpolate(x, scale_factor=1.5)

    fast = strop.compile(function, (torch.randn(2, 3, 8),), dynamic=True)
    torch.testing.assert_close(fast(x := torch.randn(3, 4, 11)), function(x))
    fast.save(path)
    torch.testing.assert_close(strop.load(path)(x), function(x))


def test_an_artifact_does_not_replace_its_model_or_pass_for_one(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(original := dense_layer()[0].SerializeToString())
    fast = strop.compile(path)
    with pytest.raises(strop.Error, match="is the name of a model to compile"):
        fast.save(path)
    assert path.read_bytes() == original
    fast.save(tmp_path / "model")
    with pytest.raises(strop.Error, match=r"open it with strop\.load"):
        strop.onnx.InferenceSession(tmp_path / "model")
