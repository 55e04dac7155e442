"""ONNX files: their operators against the standard's own tests, and what goes wrong with files and inputs."""

import re
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import strop
from onnx.backend.test.case import node as node_tests
from support import dense_layer, normal, onnx_model, relative_error, run_python


def with_small_inputs_fixed(case):
    """The standard passes shapes and axes as inputs, where real models have constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, 7)  # operators unchanged since before
    feeds = []
    for position, (port, value) in enumerate(zip(model.graph.input, case.data_sets[0][0], strict=True)):
        is_parameter = position > 0 or model.graph.node[0].op_type in ("Range", "ConstantOfShape")
        if is_parameter and value.size <= 8 and (value.dtype.kind == "i" or value.size == 1):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
        else:
            feeds.append(value)
    if model.graph.node[0].op_type == "LayerNormalization":
        del model.graph.output[1:]  # its optional statistics
    return model, feeds


def test_the_standards_node_tests_pass_or_are_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = node_tests.collect_testcases(None)
    passed, wrong = set(), []
    for case in cases:
        inputs, expected = case.data_sets[0]
        if not all(isinstance(value, np.ndarray | np.generic) for value in [*inputs, *expected]):
            continue
        model, feeds = with_small_inputs_fixed(case)
        expected = expected[: len(model.graph.output)]
        try:
            outputs = strop.compile(model)(*feeds)
            for got, right in zip(outputs if len(expected) > 1 else [outputs], expected, strict=True):
                np.testing.assert_allclose(got, right, rtol=case.rtol, atol=max(case.atol, 1e-6), strict=True)
            passed.update(node.op_type for node in model.graph.node)
        except strop.UnsupportedError:
            continue
        except (AssertionError, strop.Error) as error:
            wrong.append(f"{case.name}: {str(error)[:200]}")
    assert not wrong, "\n".join(wrong)
    manual = (
        (Path(__file__).parents[2] / "docs/operators.md").read_text().split("## ONNX")[1].split("\n\n")[1]
    )
    assert passed == set(re.findall(r"\w+", manual)), "the manual lists exactly the operators that pass"


def test_a_path_bytes_and_a_proto_work_without_torch_or_onnx(tmp_path):
    model, reference = dense_layer()
    x = normal(5, 24)
    onnx.save(model, tmp_path / "m.onnx")
    for source in (tmp_path / "m.onnx", model, model.SerializeToString()):
        assert relative_error(strop.compile(source)(x=x), reference(x)) < 1e-6
    run_python(
        """
        import sys
        sys.modules["torch"] = sys.modules["onnx"] = None
        from strop._cli.main import main
        assert main(["run", sys.argv[1]]) == 0
        """,
        tmp_path / "m.onnx",
    )


def test_all_missing_operators_are_listed_at_once():
    model = onnx_model("(float[4] x) => (float[4] y) { a = Sinh(x) b = Relu(a) c = my.Thing(b) y = Acos(c) }")
    with pytest.raises(strop.UnsupportedError, match=r"these operators: Acos, Sinh, my\.Thing$"):
        strop.compile(model)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><html>Sign in</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(strop.Error, match=f"m.onnx: .*{message}"):
        strop.compile(tmp_path / "m.onnx")


def test_a_file_that_is_cut_anywhere_is_called_truncated():
    whole = dense_layer()[0].SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(strop.Error, match="truncated"):
            strop.compile(whole[:size])


def test_external_data(tmp_path):
    model, reference = dense_layer()
    path, data = tmp_path / "m.onnx", tmp_path / "weights"
    onnx.save(model, path, save_as_external_data=True, location=data.name)
    assert relative_error(strop.compile(path)(normal(2, 24)), reference(normal(2, 24))) < 1e-6

    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(strop.Error, match=r"initializer 'w'.*weights is truncated"):
        strop.compile(path)
    data.unlink()
    with pytest.raises(strop.Error, match="weights: cannot read it"):
        strop.compile(path)
    model.graph.initializer[0].external_data[0].value = "../weights"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(strop.Error, match="leaves the model's folder"):
        strop.compile(path)


def test_sizes_that_share_a_name_must_agree_and_shapes_fixes_them():
    model = onnx_model(
        "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y, float[n, 2] z) { y = Add(a, b) z = Neg(y) }"
    )
    fast = strop.compile(model)
    a = normal(3, 2)
    np.testing.assert_array_equal(fast(a, b=a[::-1]), (a + a[::-1], -(a + a[::-1])))
    with pytest.raises(strop.InputError, match=r"input 'b' has shape \[2, 2\].*n is 3 elsewhere"):
        fast(a, a[:2])
    with pytest.raises(strop.InputError, match="input 'a' has type float64, but the model takes float32"):
        fast(a.astype(np.float64), a)
    with pytest.raises(strop.InputError, match="'b' is missing and 'c' is not one"):
        fast(a, c=a)
    with pytest.raises(strop.InputError, match=r"the model takes \[4, 2\]"):
        strop.compile(model, shapes={"b": (4, 2)})(a, a)
    with pytest.raises(strop.InputError, match=r"input 'a' cannot have shape \[4, 3\]"):
        strop.compile(model, shapes={"a": (4, 3)})


def test_names_stay_text():
    model, reference = dense_layer()
    name = "вход\n\"'); DROP TABLE winners; --\x1b[2J"
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    fast = strop.compile(model, tune=0.3)
    assert relative_error(fast(**{name: normal(2, 24)}), reference(normal(2, 24))) < 1e-6
    assert "\x1b" not in fast.explain() + fast.source("graph") + fast.source("llvm")


def test_a_call_allocates_its_output_and_copies_no_contiguous_input():
    fast = strop.compile(dense_layer()[0])
    x = normal(10000, 24)

    def extra_bytes(x):
        tracemalloc.start()
        output = fast(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - output.nbytes

    assert extra_bytes(np.asfortranarray(x)) > x.nbytes
    assert extra_bytes(x) < 10000


@pytest.mark.parametrize(
    ("target", "has", "lacks"), [("x86-64", "mulps", "ymm"), ("x86-64-v3", "ymm", "zmm")]
)
def test_a_target_limits_the_instructions(target, has, lacks):
    code = strop.compile(dense_layer()[0], target=target).source("asm")
    assert has in code
    assert lacks not in code
