"""ONNX files, and what goes wrong with them and with inputs."""

import os
import random
import time
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
import strop
from onnx import helper
from onnx_oracle import oracle
from support import counting_compilations, dense_layer, normal, onnx_model, relative_error, run_python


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
    model = onnx_model(
        "(float[4] x) => (float[4] y) { a = Zap(x) b = Relu(a) c = my.Thing(b) y = ImageDecoder(c) }"
    )
    with pytest.raises(strop.UnsupportedError, match=r"these operators: ImageDecoder, Zap, my\.Thing$"):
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
    with pytest.raises(strop.Error, match=r"external data is missing.*weights"):
        strop.compile(path)
    with pytest.raises(strop.Error, match="pass the model's path"):
        strop.compile(path.read_bytes())


def test_external_data_stays_in_the_models_folder_or_where_the_model_is_linked_to(tmp_path):
    model, reference = dense_layer()
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    onnx.save(model, blobs / "m.onnx", save_as_external_data=True, location="weights")
    for name in ("m.onnx", "weights"):
        (snapshot / name).symlink_to(blobs / name)
    assert relative_error(strop.compile(snapshot / "m.onnx")(normal(2, 24)), reference(normal(2, 24))) < 1e-6

    for location in ("../blobs/weights", "a/../../blobs/weights", str(blobs / "weights"), "weights"):
        model.graph.initializer[0].external_data[0].value = location
        (snapshot / "own.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(strop.Error, match="leaves the model's folder"):
            strop.compile(snapshot / "own.onnx")


def test_data_may_lie_beyond_four_gigabytes(tmp_path):
    model, reference = dense_layer()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", offset=2**32 + 1)
    with open(tmp_path / "weights", "wb") as sparse:
        sparse.seek(2**32 + 1)
        sparse.write(model.graph.initializer[0].raw_data)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert relative_error(strop.compile(tmp_path / "m.onnx")(normal(2, 24)), reference(normal(2, 24))) < 1e-6


def test_a_file_that_is_rewritten_spoils_no_program(tmp_path):
    model, reference = dense_layer()
    onnx.save(model, tmp_path / "m.onnx")
    fast = strop.compile(tmp_path / "m.onnx")
    os.truncate(tmp_path / "m.onnx", 0)
    assert relative_error(fast(normal(2, 24)), reference(normal(2, 24))) < 1e-6
    with pytest.raises(strop.Error, match="was written to after it was loaded"):
        fast(normal(0, 24))  # an empty batch needs a variant


def test_a_large_table_is_read_from_its_file_for_as_long_as_that_is_unchanged(tmp_path):
    table = normal(5000, 1000)
    model = onnx_model("(int64[n] ids) => (float[n, 1000] y) { y = Gather(table, ids) }", table=table)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    fast, ids = strop.compile(tmp_path / "m.onnx"), np.array([4999, 0])
    np.testing.assert_array_equal(fast(ids), table[ids])
    assert fast.explain().as_dict()["weight_bytes"] == 0
    os.truncate(tmp_path / "weights", 0)
    with pytest.raises(strop.Error, match="weights was written to after it was loaded"):
        fast(ids)


def nested_branches(depth):
    node = helper.make_node("Neg", ["x"], ["y0"])
    for level in range(depth):
        # Protobuf's own parser refuses deep messages, so they are built in place.
        outer = helper.make_node(
            "If", ["c"], [f"y{level + 1}"], else_branch=onnx.parser.parse_graph("e () => (r) { r = Abs(x) }")
        )
        branch = outer.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        branch.node.add().CopyFrom(node)
        branch.output.add(name=f"y{level}")
        node = outer
    model = onnx_model(f"(bool c, float[2] x) => (float[2] y{depth}) {{}}")
    model.graph.node.add().CopyFrom(node)
    return model


def with_functions(bodies):
    functions = (
        f'<domain: "own", opset_import: ["": 18, "own": 1]> F{i} (x) => (y) {{ {body} }}'
        for i, body in enumerate(bodies)
    )
    head = '<ir_version: 10, opset_import: ["": 18, "own": 1]> main (float x) => (float y) { y = own.F0(x) }'
    return onnx.parser.parse_model(head + "\n".join(functions))


def with_huge_initializer():
    model = dense_layer()[0]
    model.graph.initializer[0].dims[:] = [2**40, 2**40]
    return model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: onnx_model("(float[2] x) => (float[2] y) { a = Add(x, y) y = Neg(a) }"),
            "a cycle: Add node 'a'",
        ),
        (
            lambda: onnx_model("(float[2] x) => (float[2] y) { y = Add(x, ghost) }"),
            "Add node 'y': 'ghost' is undefined",
        ),
        (lambda: onnx_model("(float[2] x) => (float[2] y) { a = Neg(x) }"), "output: 'y' is undefined"),
        (
            lambda: onnx_model("(float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }"),
            "'y' is defined twice",
        ),
        (
            lambda: onnx_model("(float[2] x) => (float[2] y) { y = Neg(x) }", opset=6),
            "opset 6, and strop reads 7 to",
        ),
        (
            lambda: onnx_model("(string[2] x) => (string[2] y) { y = Identity(x) }"),
            "input 'x': string tensors",
        ),
        (lambda: onnx_model(f"(float[{2**40}, {2**40}] x) => (float[] y) {{ y = Neg(x) }}"), "overflows"),
        (
            lambda: onnx_model("(float[1] x) => (float[] y) { y = Expand(x, s) }", s=[2**40, 2**40]),
            "overflows",
        ),
        (with_huge_initializer, "initializer 'w'.*overflows"),
        (lambda: nested_branches(33), "nested more than 32 deep"),
        (lambda: with_functions(["y = own.F0(x)"]), "nested more than 32 deep"),
        (
            lambda: with_functions(
                [*(f"a = own.F{i + 1}(x) y = own.F{i + 1}(a)" for i in range(30)), "y = Neg(x)"]
            ),
            "more than 200000 nodes",
        ),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(build, message):
    model = build()
    start = time.process_time()
    with pytest.raises(strop.Error, match=message):
        strop.compile(model)
    assert time.process_time() - start < 5


def test_nesting_up_to_the_limit_works():
    fast, x = strop.compile(nested_branches(32)), normal(2)
    np.testing.assert_array_equal([fast(np.array(True), x), fast(np.array(False), x)], [-x, abs(x)])


def test_nodes_may_come_in_any_order_and_in_long_chains():
    count = 3000
    model = onnx_model(
        f"(int64 v0) => (v{count}, y) {{ y = ConstantOfShape(size) size = Unsqueeze(v{count}, zero) }}",
        one=1,
        zero=[0],
    )
    nodes = [helper.make_node("Add", [f"v{i}", "one"], [f"v{i + 1}"]) for i in range(count)]
    random.Random(0).shuffle(nodes)
    model.graph.node.extend(nodes)
    total, zeros = strop.compile(model)(np.array(2))
    assert total == len(zeros) == count + 2


def test_no_kernel_grows_with_the_model():
    count = 200
    chain = " ".join(f"a{i + 1} = Softmax(a{i})" for i in range(count))
    parts = ", ".join(f"b{i}" for i in range(count))
    text = f"""(float[{count}, 4] a0) => (y) {{
        {chain} {parts} = Split<num_outputs = {count}>(a{count}) y = Concat<axis = 1>({parts}) }}"""
    fast = strop.compile(onnx_model(text))
    np.testing.assert_allclose(fast(normal(count, 4)), np.full((1, 4 * count), 0.25), rtol=1e-5)
    assert max(map(len, fast.source("llvm").split("define "))) < 1e6


def test_an_initializer_that_is_an_input_is_a_weight_until_it_is_given():
    model, reference = dense_layer()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [24, 40]))
    x, other = normal(3, 24), normal(24, 40, seed=7)
    with counting_compilations() as compilations:
        fast = strop.compile(model)
        for _ in range(2):
            assert relative_error(fast(x), reference(x)) < 1e-6
            assert relative_error(fast(x, w=other), np.maximum(x @ other, 0)) < 1e-6
    assert compilations() == 2


def test_tensors_may_be_stored_in_typed_fields_or_sparsely():
    values = np.arange(-10, 10)
    types = ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "INT64"]
    model = onnx_model("() => ({}, sparse) {{}}".format(", ".join(f"a{name}" for name in types)))
    model.graph.initializer.extend(
        helper.make_tensor(f"a{name}", getattr(onnx.TensorProto, name), [20], values) for name in types
    )
    filled = helper.make_tensor("sparse", onnx.TensorProto.FLOAT, [2], [5, 7])
    places = helper.make_tensor("", onnx.TensorProto.INT64, [2, 2], [0, 1, 1, 2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(filled, places, [2, 3]))
    *dense, sparse = strop.compile(model)()
    np.testing.assert_array_equal(dense, [values] * len(types))
    np.testing.assert_array_equal(sparse, [[0, 5, 0], [0, 0, 7]])


def test_sizes_must_suit_the_operators_and_shapes_fixes_them():
    model = onnx_model(
        "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y, float[n, 2] z) { y = Add(a, b) z = Neg(y) }"
    )
    fast = strop.compile(model)
    a = normal(3, 2)
    np.testing.assert_array_equal(fast(a, b=a[::-1]), (a + a[::-1], -(a + a[::-1])))
    with pytest.raises(strop.InputError, match=r"a_0 = 3, b_0 = 2.*do not match"):
        fast(a, a[:2])
    with pytest.raises(strop.InputError, match="input 'a' has type float64, but the model takes float32"):
        fast(a.astype(np.float64), a)
    with pytest.raises(strop.InputError, match="'b' is missing and 'c' is not one"):
        fast(a, c=a)
    with pytest.raises(strop.InputError, match=r"the model takes \[4, 2\]"):
        strop.compile(model, shapes={"b": (4, 2)})(a, a)
    with pytest.raises(strop.InputError, match=r"input 'a' cannot have shape \[4, 3\]"):
        strop.compile(model, shapes={"a": (4, 3)})


def test_a_dimension_with_no_name_is_tied_to_no_other():
    text = "(float[?] x, float[?] x_, float[x_0] b) => (float[?] y) { y = Concat<axis = 0>(x, x_, b) }"
    inputs = normal(2), normal(3), normal(4)
    np.testing.assert_array_equal(strop.compile(onnx_model(text))(*inputs), np.concatenate(inputs))


@pytest.mark.parametrize("dynamic", [False, {"x": [0]}])
def test_dynamic_cannot_fix_or_choose_the_dynamic_sizes(dynamic):
    with pytest.raises(ValueError, match="'shapes' fixes them"):
        strop.compile(onnx_model("(float[n] x) => (float[n] y) { y = Neg(x) }"), dynamic=dynamic)


@pytest.mark.parametrize("dtype", ["float", "bfloat16"])
def test_an_array_is_read_however_it_lies_in_memory(dtype):
    fast = strop.compile(onnx_model(f"({dtype}[n, m] x) => ({dtype}[n, m] y) {{ y = Neg(x) }}"))
    x = normal(4, 6).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else np.float32)
    read_only = np.broadcast_to(x, x.shape)
    for given in (x, read_only, x[1:], x[:0], x.T, x[::-1, ::2], np.broadcast_to(x[0], (3, 6))):
        assert fast(given).tolist() == (-given).tolist()


def test_names_stay_text():
    model, reference = dense_layer()
    name = "вход/入力\\\n\"'); DROP TABLE winners; --\x1b[2J"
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


def test_an_old_batch_norm_trains_if_it_names_its_statistics():
    text = "(float[4, 3, 5] x) => (float[4, 3, 5] y) { y, a, b, c, d = BatchNormalization(x, k, k, k, k) }"
    x = normal(4, 3, 5)
    got = strop.compile(onnx_model(text, opset=9, k=np.ones(3, np.float32)))(x)
    expected = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5) + 1
    assert relative_error(got, expected) < 1e-6


def test_an_attribute_of_the_wrong_type_never_reads_as_zero():
    leaky = onnx_model("(float[2] x) => (float[2] y) { y = LeakyRelu<alpha = 2>(x) }")
    assert strop.compile(leaky)(np.float32([-1, 1])).tolist() == [-2, 1]
    with pytest.raises(strop.Error, match="attribute 'axis' must hold integers"):
        strop.compile(onnx_model("(float[2, 2] x) => (float[2, 2] y) { y = Softmax<axis = 1.0>(x) }"))


@pytest.mark.parametrize(
    ("node", "what"),
    [
        ("BitShift(i, i)", "attribute 'direction'"),
        ("RandomNormal()", "attribute 'shape'"),
        ("RandomUniform()", "attribute 'shape'"),
        ("Unsqueeze(x)", "list 'axes'"),
        ("Slice(x)", "list 'starts'"),
        ("Pad(x)", "list 'pads'"),
        ("Einsum(x)", "attribute 'equation'"),
        ("MaxPool(x)", "attribute 'kernel_shape'"),
        ("MaxUnpool(x, i)", "attribute 'kernel_shape'"),
        ("MaxRoiPool(x, boxes)", "attribute 'pooled_shape'"),
    ],
)
def test_what_an_operator_requires_has_no_default(node, what):
    text = f"(uint8[2] i, float[1, 1, 4, 4] x, float[1, 5] boxes) => (float y) {{ y = {node} }}"
    with pytest.raises(strop.Error, match=f"{what} is missing"):
        strop.compile(onnx_model(text))


def test_attention_with_a_scale_of_zero_weighs_all_keys_alike():
    text = "(float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { y = Attention<scale = 0.0>(x, x, x) }"
    x = normal(1, 2, 3, 4)
    got = strop.compile(onnx_model(text, opset=23))(x)
    assert relative_error(got, np.broadcast_to(x.mean(2, keepdims=True), x.shape)) < 1e-6


@pytest.mark.parametrize("limit", [1.0, -1.0])
def test_shrink_tries_its_lower_branch_first(limit):
    model = onnx_model(f"(float[9] x) => (float[9] y) {{ y = Shrink<lambd = {limit}, bias = 0.25>(x) }}")
    x = np.linspace(-2, 2, 9, dtype=np.float32)
    np.testing.assert_array_equal(strop.compile(model)(x), oracle(model).run(None, {"x": x})[0])
