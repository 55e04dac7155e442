"""Inputs on the command line."""

import json

import numpy as np
import onnx
import pytest
import strop
from strop._cli.inputs import InputRequest, parse_specs
from strop._cli.main import main
from strop._cli.models import load_model
from support import normal, onnx_model


def saved(folder, text, **initializers):
    onnx.save(onnx_model(text, **initializers), folder / "m.onnx")
    return str(folder / "m.onnx")


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.full((3, 2), 5, ">f4", order="F"))
    np.savez("both.npz", b=np.full((3, 2), 2, np.float32), a=np.full((3, 2), 5, np.float32))
    np.savez("listed.npz", np.full((3, 2), 5, np.float32), np.full((3, 2), 2, np.float32))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.full((3, 2), 2, np.float32), "b"), "input_1.pb")
    return saved(tmp_path, "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { y = Sub(a, b) }")


@pytest.mark.parametrize(
    "files", [["both.npz"], ["listed.npz"], ["input_1.pb", "a.npy"], ["b=input_1.pb", "a=a.npy"]]
)
def test_files_by_name_and_by_position(pair, capsys, files):
    assert main(["run", pair, "--json", *(f"--input={file}" for file in files)]) == 0
    (output,) = json.loads(capsys.readouterr().out)["outputs"]
    assert (output["shape"], output["min"], output["max"]) == ([3, 2], 3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "c=a.npy"], "there is no input 'c'"),
        (["--input", "gone.npy"], "gone.npy: cannot read it"),
        (["--input", "m.onnx"], "this is none of them"),
        (["--input", "both.npz", "--input", "a=a.npy"], "'a' is given twice"),
        (["--input", "both.npz", "--input", "a.npy"], "more arrays than"),
        (["--input", "a.npy", "--input-shape", "b=4x2"], "do not match"),
        (["--input-shape", '[{"name": "a", "dtype": "int64", "shape": [1, 2]}]'], "the model takes float32"),
    ],
)
def test_inputs_that_do_not_fit(pair, capsys, arguments, message):
    assert main(["run", pair, *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x=1xtwo", "not like name=1x3x224x224"),
        ("[{'name': 'x'}]", "not JSON"),
        ('[{"shape": [1]}]', "needs a name"),
        ('[{"name": "x", "size": [1]}]', "unknown key 'size'"),
        ('[{"name": "x", "shape": [-1]}]', "list of sizes"),
        ('[{"name": "x", "dtype": "float8"}]', "must be one of"),
        ('[{"name": "x", "low": 3, "high": 3}]', "'high' the greater"),
    ],
)
def test_a_wrong_description_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        parse_specs(text)


def test_every_type_is_generated_within_its_bounds_and_by_its_seed(tmp_path):
    types = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float double".split()  # noqa: SIM905
    ports = ", ".join(f"{name}[n] x_{name}" for name in types)
    path = saved(tmp_path, f"({ports}) => ({ports}) {{}}")
    specs = parse_specs(
        '[{"name": "x_int32", "shape": [5000], "low": -3, "high": 9},'
        ' {"name": "x_float", "dtype": "float32", "low": 2, "high": 4}]'
    )
    inputs = load_model(path, InputRequest(specs)).inputs
    ranges = {name: (x.min(), x.max()) for name, x in inputs.items()}
    assert [ranges[f"x_{name}"] for name in ("bool", "int8", "uint8", "int32")] == [
        (0, 1),
        (-128, 127),
        (0, 255),
        (-3, 8),
    ]
    np.testing.assert_allclose(ranges["x_float"], (2, 4), atol=0.01)
    for seed, is_same in ((0, True), (1, False)):
        again = load_model(path, InputRequest(specs, seed=seed)).inputs
        assert all(np.array_equal(again[name], x) == is_same for name, x in inputs.items())
    assert main(["run", path]) == 0


def test_the_range_of_an_index_comes_from_the_graph_or_there_is_a_warning(tmp_path):
    text = """(int32[2000] ids, int64[2000] shifted, int64[2000] mask) => (float[] a, float[] b, float[] c,
        int64[] d) {
        wide = Cast<to = 7>(ids) rows = Reshape(wide, grid) a = Gather(large, rows) b = Gather(small, ids)
        next = Add(shifted, one) c = Gather(small, next) d = Neg(mask) }"""
    path = saved(tmp_path, text, large=normal(90, 2), small=normal(30, 2), grid=[2, -1], one=1)
    with pytest.warns(strop.StropWarning, match="input 'shifted' becomes an index") as caught:
        inputs = load_model(path, InputRequest()).inputs
    assert len(caught) == 1
    assert [(x.min(), x.max()) for x in inputs.values()] == [(0, 29), (0, 1), (1, 1)]
    bounded = InputRequest(parse_specs('{"name": "shifted", "high": 29}'))
    assert load_model(path, bounded).inputs["shifted"].max() == 28
