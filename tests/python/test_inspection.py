"""The profiler, `verify`, the dump of the IR, and custom operators."""

import re

import pytest
import strop
import torch
from support import either_way, strictly
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


def custom_operator(name, function):
    @torch.library.custom_op(f"strop_tests::{name}", mutates_args=())
    def operator(x: torch.Tensor, gain: float) -> torch.Tensor:
        return function(x, gain)

    operator.register_fake(lambda x, gain: torch.empty_like(x))
    return operator


def squash(x, gain):
    return gain * x / (1 + x.abs())


undefined, defined, misdefined = (
    custom_operator(name, squash) for name in ("undefined", "defined", "misdefined")
)
strop.define(torch.ops.strop_tests.defined)(squash)
strop.define(misdefined)(lambda x, gain: gain * x / (1 + x))


@either_way
def test_regions_are_events_in_the_profiler(compile_):
    layer, x = nn.Linear(300, 300), torch.randn(300, 300)
    with pytest.warns(strop.StropWarning, match="undefined"):
        fast = compile_(lambda x: layer(undefined(layer(x), 2.0)), (x,))
    with torch.profiler.profile() as profile:
        fast(x)
    events = {event.key: event for event in profile.key_averages()}
    assert (events["strop"].count, events["strop_tests::undefined"].count) == (2, 1)
    assert events["strop"].self_cpu_time_total > 0


@either_way
def test_a_defined_operator_fuses(compile_):
    layer, x = nn.Linear(8, 20), torch.randn(5, 8)
    fast = compile_(lambda x: defined(layer(x), 3.0).relu(), (x,), strict=True, verify=True)
    assert_close(fast(x), squash(layer(x), 3.0).relu())
    assert len(strop.graph_for(fast, x).as_dict()["kernels"]) == 1


def test_a_definition_serves_whatever_the_operator_is_called():
    operator, x = custom_operator("upsample_gain", squash), torch.randn(5)
    strop.define(operator)(squash)
    assert_close(strictly(lambda x: operator(x, 2.0))(x), squash(x, 2.0))


def test_only_a_pure_operator_can_be_defined():
    for operator, message in ((torch.relu, "one overload"), ("aten::relu", "own"), ("aten::relu_", "writes")):
        with pytest.raises((TypeError, ValueError, strop.Error), match=message):
            strop.define(operator)


@either_way
def test_verify_names_the_first_operator_that_differs(compile_):
    def function(x):
        return misdefined(x.sin(), 2.0).exp().sum(0)

    x = torch.randn(5, 8)
    with pytest.raises(strop.Error, match=r"misdefined.*test_inspection.py:\d+.*is the first to differ"):
        compile_(function, (x,), verify=True)
    compile_(lambda x: (function(x.sigmoid()), x + torch.rand_like(x)), (x,), verify=True)


def test_the_ir_is_dumped_after_each_pass_that_changed_it(monkeypatch, capfd):
    monkeypatch.setenv("STROP_DUMP_IR", "1")
    strictly(lambda x: x.exp() + x.exp())(torch.ones(100))
    dump = capfd.readouterr().err
    assert re.findall(r"^# after (\w+)", dump, re.MULTILINE) == ["import", "merge_duplicates", "inline_nodes"]
    assert "add($0 = exp(%0[i0]), $0)" in dump


def test_verify_accepts_ties_and_cancellation():
    def function(keys, x):
        return keys.topk(50).indices, x - x.mean()

    strop.compile(function, (torch.arange(9000) % 3, torch.full((1000,), 0.1)), verify=True)


def test_spelled_out_attention_is_one_kernel_even_as_the_last_operator(inference):
    def attention(q, k, v):
        return (q @ k.mT * 0.2).softmax(-1) @ v

    inputs = tuple(torch.randn(3, 2, 4, 64, 32))
    fast = strop.compile(attention, inputs)
    torch.testing.assert_close(fast(*inputs), attention(*inputs), rtol=1e-4, atol=1e-4)
    assert len(fast.explain().as_dict()["kernels"]) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_head_runs_on_the_one_token_that_is_returned(dynamic, inference, tmp_path):
    head = torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.Linear(16, 48))

    def last(x):
        return head(x)[:, -1]

    fast = strop.compile(last, (torch.randn(2, 9, 16),), dynamic=dynamic or None)
    assert "contract 2x16x48" in fast.explain()
    fast.save(tmp_path / "last.strop")
    for function in (fast, torch.compile(last, backend="strop", dynamic=dynamic)):
        x = torch.randn((3, 5, 16) if dynamic else (2, 9, 16))
        torch.testing.assert_close(function(x), last(x), check_stride=True)
    torch.testing.assert_close(strop.load(tmp_path / "last.strop")(x), last(x))
