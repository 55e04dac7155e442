"""Loops that become part of the graph, and loops whose steps differ in their shapes."""

import numpy as np
import onnxruntime
import pytest
import strop
from support import in_own_process, megabytes, normal, onnx_model

ONE, ZERO = np.array(1, np.int32), np.array(0, np.int32)


def same_as_onnxruntime(model, *calls):
    """Returns what the first call's variant decides at run time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    peer, fast = onnxruntime.InferenceSession(model.SerializeToString(), options), strop.compile(model)
    dynamic = [entry["reason"] for entry in fast.explain().as_dict()["dynamic"]]
    for feeds in calls:
        got = fast(**feeds)
        for ours, theirs in zip(got if isinstance(got, tuple) else [got], peer.run(None, feeds), strict=True):
            if theirs.size or ours.size:
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    return dynamic


def keras_layer(bound, step=ONE):
    """As tf2onnx writes it: a counter, weights that pass through as states, and a comparison of floats."""
    text = f"""(float[t, 2, 6] x, float[2, 5] h0, int32 n)
        => (int32 steps, float[2, 5] last, float[?, 2, 5] all) {{
        sizes = Shape(x) length = Gather(sizes, zero) whole = Cast<to = 6>(length) bound = Identity({bound})
        go = Less(zero, bound)
        steps, last, w2, u2, bound2, all = Loop<body = body (
            int64 i, bool on, int32 time, float[2, 5] h, float[6, 5] a, float[5, 5] b, int32 end
        ) => (
            bool again, int32 later, float[2, 5] next, float[6, 5] a2, float[5, 5] b2, int32 end2,
            float[2, 5] row
        ) {{
            later = Add(time, step) now = Gather(x, time) p = MatMul(now, a) q = MatMul(h, b) s = Add(p, q)
            next = Tanh(s) row = Identity(next) a2 = Identity(a) b2 = Identity(b) end2 = Identity(end)
            left = Cast<to = 1>(later) right = Cast<to = 1>(end) again = Less(left, right)
        }}>("", go, zero, h0, w, u, bound)
    }}"""
    return onnx_model(text, zero=ZERO, step=step, w=normal(6, 5, seed=1), u=normal(5, 5, seed=2))


def feeds_of(length, count):
    return {"x": normal(length, 2, 6), "h0": normal(2, 5), "n": np.array(count, np.int32)}


@pytest.mark.parametrize("step", [1, 3])
def test_a_loop_over_a_sequence_is_part_of_the_graph(step):
    model = keras_layer("whole", np.array(step, np.int32))
    assert same_as_onnxruntime(model, *(feeds_of(length, 0) for length in (7, 1, 3, 0))) == []


def test_what_does_not_depend_on_the_state_is_computed_for_all_steps_at_once():
    assert "contract 80x6x5" in strop.compile(keras_layer("whole"), shapes={"x": (40, 2, 6)}).explain()


def test_a_bound_that_depends_on_data_is_read_once():
    model = keras_layer("n")
    assert "a loop" not in same_as_onnxruntime(model, *(feeds_of(7, count) for count in (7, 2, 0, -3)))
    with pytest.raises(IndexError):
        strop.compile(model)(**feeds_of(7, 8))


def loop_over(body, start, collects=False, **more):
    rows = ", all" * collects
    text = f"""(float[6] x, int64[6] classes, int64 n) => (y{rows}) {{
        y{rows} = Loop<body = body (int64 i, bool on, state) => (bool again, next{", row" * collects}) {{
            again = Identity(on) {body} {"row = Identity(next)" * collects}
        }}>(n, yes, start)
    }}"""
    model = onnx_model(text, yes=np.array(True), start=np.array(start, "f"), front=np.array([0]), **more)
    for value in (
        model.graph.node[0].attribute[0].g.input[2],
        *model.graph.node[0].attribute[0].g.output[1:],
    ):
        value.type.tensor_type.elem_type = 1
    return model


def counted(*counts):
    return [{"x": normal(6), "classes": np.array([0, 0, 1, 2, 2, 4]), "n": np.array(n)} for n in counts]


MATCHES = "mine = Equal(classes, i) where = NonZero(mine) picked = Gather(x, where)"


def test_a_long_loop_over_little_data_keeps_no_history():
    assert "a loop" in same_as_onnxruntime(loop_over("next = Sin(state)", [1, 2]), *counted(1000))


@in_own_process
def test_a_long_loop_round_a_small_table_keeps_no_history():
    body = "at = Mod(i, six) row = Gather(x, at) next = Max(state, row)"
    fast, before = strop.compile(loop_over(body, [0] * 64, six=np.array(6))), megabytes()
    assert fast(**counted(10**6)[0]).tolist() == [normal(6).max()] * 64
    assert megabytes("VmHWM") - before < 150  # and not 256 for the history


@pytest.mark.parametrize("collects", [False, True])
def test_a_state_may_take_its_rank_in_the_first_step(collects):
    same_as_onnxruntime(loop_over("next = Add(state, x)", 1, collects), *counted(3, 1, 0, 5))


def test_a_state_may_change_its_rank_in_every_step():
    same_as_onnxruntime(loop_over("next = Unsqueeze(state, front)", [1, 2]), *counted(4, 1, 0, 2))


def test_an_axis_may_be_dropped_in_only_some_steps():
    body = MATCHES + " few = Squeeze(picked) shape = Shape(few) rank = Size(shape) r = Cast<to = 1>(rank)"
    body += " total = ReduceSum<keepdims = 0>(few) scaled = Mul(state, total) next = Add(scaled, r)"
    same_as_onnxruntime(loop_over(body, 1), *counted(5, 1, 2))


def test_a_size_may_broadcast_in_only_some_steps():
    body = "odd = Mod(i, two) end = Add(odd, one) part = Slice(x, front, end) next = Add(state, part)"
    model = loop_over(body, [0, 0], one=np.array([1]), two=np.array(2))
    same_as_onnxruntime(model, *counted(5, 1, 2))
