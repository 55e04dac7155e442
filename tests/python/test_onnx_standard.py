"""ONNX operators against the standard's own tests."""

import collections
import functools
import os
import re
import textwrap
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
import strop
from onnx_standard import is_ordinary, node_cases, outcome
from support import in_soak

MANUAL = Path(__file__).parents[2] / "docs/onnx-operators.md"


@functools.cache
def cases_by_name():
    return {case.name: case for case in node_cases()}


def operator_of(case):
    """The one that it tests. A case that spells out a function's body counts for that function."""
    first = cases_by_name().get(re.sub(r"_expanded.*", "", case.name), case).model.graph.node
    own = next((node for node in first if node.op_type in ("If", "Loop", "Scan")), first[-1])
    return f"{own.domain}.{own.op_type}".removeprefix(".")


def table_of(outcomes):
    counts = collections.defaultdict(collections.Counter)
    for case, result in outcomes:
        counts[operator_of(case)][result] += 1
    implemented = set(strop._core.onnx_operators())
    rows = []
    for name in sorted(implemented, key=lambda name: ("." in name, name)):
        tests = f"{counts[name]['passed']} of {counts[name].total()}" if counts[name].total() else ""
        rows.append(f"| `{name}` | {tests} |".replace("  ", " "))
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    missing = ", ".join(f"`{name}`" for name in sorted(standard - implemented))
    totals = sum(counts.values(), collections.Counter())
    summary = (
        f"Of the {totals.total()} node tests of onnx {onnx.__version__} on tensors of ordinary numeric "
        f"types, {totals['passed']} pass ({totals['passed'] / totals.total():.1%}), {totals['refused']} are "
        f"refused by name, and {totals['random']} draw random numbers, so that only their types and shapes "
        "can be checked."
    )
    paragraphs = [
        textwrap.fill(text, 110) for text in (summary, f"Refused in the default domain: {missing}.")
    ]
    return (
        "\n\n".join([*paragraphs, "\n".join(["| Operator | Node tests passed |", "|---|---|", *rows])]) + "\n"
    )


def test_node_tests_pass_or_are_refused_and_the_manual_says_which():
    outcomes = [(case, outcome(case)) for case in node_cases()]
    assert [result for _, result in outcomes if result not in ("passed", "refused", "random")] == []
    ordinary = [(case, result) for case, result in outcomes if is_ordinary(case)]
    assert sum(result == "passed" for _, result in ordinary) >= 0.95 * len(ordinary)

    preface, marker, table = MANUAL.read_text().partition("<!-- generated -->\n\n")
    if os.environ.get("STROP_WRITE_DOCS"):
        MANUAL.write_text(preface + marker + table_of(ordinary))
    else:
        assert table == table_of(ordinary), "STROP_WRITE_DOCS=1 writes the table anew"


def with_dynamic_sizes(case):
    """Each size of each input gets a name of its own, so that nothing is known of them."""
    model = onnx.load_from_string(case.model.SerializeToString())
    for port in model.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"{port.name}{axis}"
    return model


def with_constant_parameters(case):
    """The standard passes shapes and axes as inputs, where most models have constants."""
    model = with_dynamic_sizes(case)
    inputs, expected = case.data_sets[0]
    fed = []
    for position, (port, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if position > 0 and isinstance(value, np.ndarray | np.generic):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
        else:
            fed.append(value)
    return type(case)(**vars(case) | {"model": model, "data_sets": [(fed, expected)]})


@pytest.mark.parametrize("change", ["dynamic sizes", "constant parameters"])
@pytest.mark.repeats
def test_node_tests_pass_with_symbolic_sizes_too(change):
    cases = [case for case in node_cases() if is_ordinary(case) and "expanded" not in case.name]
    if change == "constant parameters":  # which may suit no input but an empty one
        cases = [case for case in cases if all(np.size(x) for x in case.data_sets[0][0])]
    cases = cases[:: in_soak(1, 8)]
    results = [
        outcome(case, with_dynamic_sizes(case))
        if change == "dynamic sizes"
        else outcome(with_constant_parameters(case))
        for case in cases
    ]
    assert [result for result in results if result not in ("passed", "refused", "random")] == []
    assert results.count("passed") >= 0.93 * len(cases)


def test_the_standards_runner_takes_the_backend():
    with warnings.catch_warnings(action="ignore"):
        node_cases()
        runner = onnx.backend.test.BackendTest(strop.onnx.Backend, __name__).include(
            "test_(relu|loop11)_cpu$"
        )
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 2


def test_the_backend_runs_one_node():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((1, 2, 2), np.float32)
    assert strop.onnx.Backend.run_node(node, [x])[0].max() == 0.5
    assert strop.onnx.Backend.run_node(node, [x], opset_version=11)[0].max() == 0.25
