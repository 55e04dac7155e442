"""What strop leaves to PyTorch, and how it says so."""

import pytest
import strop
import torch
from strop import _core
from support import either_way, run_python
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


def partly_unsupported(x):
    factor = torch.linalg.pinv(x.relu().T + 1)
    return torch.special.airy_ai(factor * 0.5).sum() + torch.special.airy_ai(x.T), x.to(torch.uint64)


@either_way
def test_a_missing_operator_stays_in_pytorch_with_one_warning(compile_):
    x, before = torch.randn(4, 6), strop.stats()
    with pytest.warns(strop.StropWarning, match=r"linalg_pinv.*airy_ai.*2 times.*uint64") as caught:
        fast = compile_(partly_unsupported, (x,))
    assert sum(warning.category is strop.StropWarning for warning in caught) == 1
    assert_close(fast(x + 1), partly_unsupported(x + 1))
    assert strop.stats().fallbacks == before.fallbacks + 4
    assert strop.stats().compilations == before.compilations + 3

    report = strop.graph_for(fast, x)
    line = partly_unsupported.__code__.co_firstlineno + 1
    assert (
        f"aten.linalg_pinv.atol_rtol_tensor: not implemented, at {__file__}:{line}: factor = torch." in report
    )
    assert report.as_dict()["regions"][-1] == ["aten.sum.default", "aten.add.Tensor"]


def test_strict_raises_every_time():
    fast = torch.compile(partly_unsupported, backend="strop", options={"strict": True})
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"strict=True.*linalg_pinv"):
            fast(torch.randn(4, 6))
        with pytest.raises(strop.UnsupportedError, match=r"strict=True.*linalg_pinv"):
            strop.compile(partly_unsupported, (torch.randn(4, 6),), strict=True)


def test_fallbacks_work_between_symbolic_sizes():
    def function(x):
        return torch.special.airy_ai(x[::2].exp()).reshape(-1) * x.shape[0]

    with pytest.warns(strop.StropWarning, match="airy_ai"):
        fast = strop.compile(function, (torch.randn(8, 3),), dynamic={"x": [0]})
    for x in (torch.randn(5, 3), torch.randn(12, 3)):
        assert_close(fast(x), function(x))


def test_a_size_that_depends_on_data_passes_a_fallback():
    def function(x, table):
        kept = torch.special.airy_ai(x[x > 0]).exp()
        return (kept[:, None] * table).softmax(-1) @ table, kept.cumsum(0), kept.sum(), kept.sort().values

    fast, table = torch.compile(function, backend="strop", fullgraph=True), torch.randn(5)
    with pytest.warns(strop.StropWarning, match="airy_ai"):
        assert len(strop.graph_for(fast, torch.randn(40), table).as_dict()["fallbacks"]) == 1
    for x in (torch.randn(40), torch.ones(40), -torch.ones(40)):
        assert_close(fast(x, table), function(x, table))


def break_the_compiler(monkeypatch, where):
    original = getattr(_core, where)

    def fail(description):
        if "aten." in description:
            raise ZeroDivisionError("a fault within strop")
        return original(description)

    monkeypatch.setattr(_core, where, fail)


@pytest.mark.parametrize("where", ["aten_refusals", "import_aten"])
def test_a_failure_of_the_compiler_falls_back_with_its_error(where, monkeypatch):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(3, 4)
    break_the_compiler(monkeypatch, where)
    fast = torch.compile(model, backend="strop", dynamic=True)
    with pytest.warns(strop.StropWarning, match="ZeroDivisionError: a fault within strop"):
        assert_close(fast(x), model(x))
    model[0].bias.add_(1)
    assert_close(fast(x[:2]), model(x[:2]))
    assert "a fault within strop" in strop.graph_for(fast, x)

    strict = torch.compile(model, backend="strop", options={"strict": True})
    for _ in range(2):
        with pytest.raises(Exception, match="a fault within strop"):
            strict(x)


@pytest.mark.parametrize("where", ["aten_refusals", "import_aten"])
def test_strop_compile_keeps_its_snapshot_after_a_failure(where, monkeypatch):
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    break_the_compiler(monkeypatch, where)
    with pytest.warns(strop.StropWarning, match="a fault within strop"):
        fast, expected = strop.compile(model, (x,)), model(x)
    model.weight.zero_()
    assert_close(fast(x), expected)
    assert "a fault within strop" in fast.explain()


def test_a_function_that_turns_gradients_on_gets_them():
    def function(x):
        with torch.enable_grad():
            return (x * weight).sum()

    weight, x = torch.ones(3, requires_grad=True), torch.randn(3)
    torch.compile(function, backend="strop")(x).backward()
    assert_close(weight.grad, x)


def test_a_branch_on_data_points_to_torch_compile():
    with pytest.raises(strop.UnsupportedError, match=r"depends on a tensor's values.*torch\.compile"):
        strop.compile(lambda x: x + 1 if x.sum() > 0 else x - 1, (torch.ones(3),))


def test_dynamo_giving_up_is_a_fallback():
    def double(x):
        return x * 2

    fast, before = torch.compile(double, backend="strop", dynamic=False), strop.stats().fallbacks
    with torch._dynamo.config.patch(recompile_limit=1):
        fast(torch.ones(1))
        with pytest.warns(strop.StropWarning, match="double at .*test_fallback.py.*recompile_limit"):
            assert fast(torch.ones(2)).tolist() == [2, 2]
    assert strop.stats().fallbacks == before + 1


def test_a_warning_prints_once():
    printed = run_python("""
        import sys, torch
        sys.stderr = sys.stdout
        fast = torch.compile(lambda x: torch.linalg.pinv(x), backend="strop", dynamic=False)
        for size in (2, 3, 4):
            fast(torch.eye(size))
    """)
    assert printed.count("StropWarning") == 1
