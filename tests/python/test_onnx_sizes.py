"""Dynamic sizes of ONNX models: those that share a name, and a great many."""

import numpy as np
import onnx
import pytest
import strop
from onnx_standard import assert_same
from support import counting_compilations, normal, onnx_model

PAIR = "(float[n, 2] a, float[n, 2] b) => (y) { y = Concat<axis = 0>(a, b) }"


@pytest.mark.parametrize(("name", "compiled"), [("None", 1), ("batch", 2)])
def test_the_axes_of_one_input_may_differ_under_one_name(name, compiled):
    model = onnx_model(f"(float[{name}, 3, {name}, {name}] x) => (y) {{ y = Transpose(x) }}")
    with counting_compilations() as compilations:
        fast = strop.compile(model)
        for shape in [(2, 3, 2, 2), (2, 3, 4, 5), (1, 3, 6, 6), (5, 3, 5, 5)]:
            assert_same(fast(normal(*shape)), normal(*shape).T)
    assert compilations() == compiled


def test_inputs_may_differ_under_one_name():
    with counting_compilations() as compilations:
        fast = strop.compile(onnx_model(PAIR))
        for rows in [(3, 3), (3, 2), (1, 4), (2, 2)]:
            inputs = [normal(n, 2, seed=i) for i, n in enumerate(rows)]
            assert_same(fast(*inputs), np.concatenate(inputs))
    assert compilations() == 2
    assert_same(fast(normal(0, 2), normal(3, 2)), normal(3, 2))


def test_a_model_loads_that_cannot_run_unless_they_differ():
    text = "(float[n] a, float[n] b) => (y) { c = Concat<axis = 0>(a, a) y = MatMul(c, b) }"
    fast = strop.compile(onnx_model(text))
    assert_same(fast(normal(2), normal(4)), np.array(np.tile(normal(2), 2) @ normal(4)))


def test_examples_and_shapes_may_differ_under_one_name():
    inputs = normal(3, 2), normal(4, 2)
    for fast in (
        strop.compile(onnx_model(PAIR), inputs),
        strop.compile(onnx_model(PAIR), shapes={"a": (3, 2), "b": (4, 2)}),
    ):
        assert_same(fast(*inputs), np.concatenate(inputs))


def test_an_artifact_takes_sizes_that_differ_once_the_model_has_met_them(tmp_path):
    fast, path = strop.compile(onnx_model(PAIR)), tmp_path / "m.strop"
    fast.save(path)
    with pytest.raises(strop.InputError, match="n is 3 elsewhere"):
        strop.load(path)(normal(3, 2), normal(4, 2))
    fast(normal(1, 2), normal(2, 2))
    fast.save(path)
    for inputs in [(normal(3, 2), normal(4, 2)), (normal(3, 2), normal(3, 2, seed=1))]:
        assert_same(strop.load(path)(*inputs), np.concatenate(inputs))


def with_columns(count, body):
    """A model of `count` inputs with an unnamed number of rows. ALL stands for their names."""
    names = [f"x{i}" for i in range(count)]
    inputs = ", ".join(f"float[?, 1] {name}" for name in names)
    return onnx_model(f"({inputs}) => (y) {{ {body.replace('ALL', ', '.join(names))} }}")


@pytest.mark.parametrize("count", [63, 64, 130, pytest.param(1000, marks=pytest.mark.soak)])
def test_any_number_of_sizes_is_free(count, tmp_path):
    fast = strop.compile(with_columns(count, "y = Concat<axis = 1>(ALL)"))
    fast.save(tmp_path / "m.strop")
    for model, rows in [(fast, 1), (fast, 5), (strop.load(tmp_path / "m.strop"), 3)]:
        table = normal(rows, count)
        assert_same(model(*np.hsplit(table, count)), table)
    with pytest.raises(strop.InputError, match="do not match"):
        fast(*[normal(3, 1)] * (count - 1), normal(2, 1))


def test_many_sizes_may_all_differ():
    parts = [normal(1 + i % 5, 1, seed=i) for i in range(70)]
    assert_same(strop.compile(with_columns(70, "y = Concat<axis = 0>(ALL)"))(*parts), np.concatenate(parts))


def test_any_number_of_sizes_may_broadcast_in_a_few_variants(tmp_path):
    columns = [normal(1 if i % 8 else 3, 1, seed=i) for i in range(40)]
    with counting_compilations() as compilations:
        fast = strop.compile(with_columns(40, "y = Sum(ALL)"))
        assert_same(fast(*columns), sum(columns))
    assert compilations() == 4
    fast.save(tmp_path / "m.strop")
    assert_same(strop.load(tmp_path / "m.strop")(*columns), sum(columns))


def test_any_number_of_computed_sizes_may_be_dropped():
    model = with_columns(32, "")
    for i in range(32):
        model.graph.node.append(onnx.helper.make_node("Slice", [f"x{i}", "one", "end"], [f"rest{i}"]))
        model.graph.node.append(onnx.helper.make_node("Squeeze", [f"rest{i}"], [f"last{i}"]))
    model.graph.node.append(onnx.helper.make_node("Sum", [f"last{i}" for i in range(32)], ["y"]))
    for name, value in {"one": 1, "end": 99}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([value]), name))
    table = normal(2, 32)
    assert_same(strop.compile(model)(*np.hsplit(table, 32)), np.array(table[1].sum()))
