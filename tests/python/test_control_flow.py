"""Branches, loops and sizes that depend on data, from PyTorch."""

import pytest
import strop
import torch
import transformers
from support import counting, strictly
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

pytestmark = pytest.mark.usefixtures("inference")


def cond_with_weights_and_views(x, w):
    return torch.cond(x.sum() > 0, lambda t: (t @ w)[:, 1::2].cumsum(1), lambda t: t[:, ::2] * 2, (x,)).T


def cond_whose_sizes_differ(x, w):
    return torch.cond(x[0, 0] > 0, lambda: x[:2].sin(), lambda: x.cos(), ()) @ w


def newton(x, w):
    a = x.abs() + 1
    return (
        torch.while_loop(
            lambda r: (r * r - a).abs().max() > 1e-4, lambda r: ((r + a / r) / 2,), (a.clone(),)
        )[0]
        @ w
    )


def counted_while_loop(x, w):
    count, y = torch.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, (y @ w).tanh() + i), (0, x))
    return y * count


def cond_within_a_loop(x, w):
    def step(i, y):
        return i + 1, torch.cond(y.sum() > 0, lambda: y @ w / 4, lambda: y + 1, ())

    return torch.while_loop(lambda i, _: i < 4, step, (torch.tensor(0), x.clone()))


def recurrence(x, w):
    def step(state, row):
        state = (state @ w + row @ w.T).tanh()
        return state, state * 2

    return scan(step, x.new_zeros(4), x), scan(step, x.new_ones(4), x, reverse=True)


def mapped(x, w):
    return map_rows(lambda row, matrix: (row @ matrix).softmax(0), x, w)


@torch.compiler.nested_compile_region
def block(x, w):
    return (x @ w).relu() + x


def regions(x, w):
    return block(block(x, w), w * 2)


def masked_rows(x, w):
    keep = x[:, 0] > 0
    return (x[keep].tanh() @ w + x[keep]).softmax(-1), x[:, x[0] > 0], x[x > 0], x.masked_select(w[0] > 0)


def masked_assignment(x, w):
    y, keep = x.clone(), x[:, 0] > 0
    y[keep] = x[keep] @ w
    return y


def coordinates(x, w):
    places = (x > 0).nonzero()
    return places, torch.where(w > 1), torch.ones(places.shape[0] + 1).sum()


def distinct_values(x, w):
    whole = (x * 2).round()
    return (
        torch.unique(whole, return_inverse=True, return_counts=True),
        torch.unique(whole.clamp(0, 1)[:, :2], dim=0, return_inverse=True, return_counts=True),
        torch.unique_consecutive(whole > 0, return_inverse=True, return_counts=True),
        torch.unique(torch.where(w > 0, torch.nan, 1.0)),
    )


def counts(x, w):
    bins = (x.flatten().abs() * 2).long()
    return (
        torch.bincount(bins),
        torch.bincount(bins, x.flatten(), 3),
        w[0].repeat_interleave(w[1].abs().ceil().long()),
    )


def numbers(x, w):
    count, scale = (x[:, 0] > 0).sum().item(), x.abs().max().item()
    torch._check(count >= 0)
    torch._check(count <= x.shape[0])
    return x[:count] @ w / scale, x * (count + 0.5) * x.shape[0] ** -0.5


def sizes_from_numbers(x, w):
    count = (x[:, 0] > 0).sum().item()
    return torch.arange(count), torch.ones(count + 1, 4) @ w, x[count:] * 2


@pytest.mark.parametrize(
    "function",
    [
        cond_with_weights_and_views,
        cond_whose_sizes_differ,
        newton,
        counted_while_loop,
        cond_within_a_loop,
        recurrence,
        mapped,
        regions,
        masked_rows,
        masked_assignment,
        coordinates,
        distinct_values,
        counts,
        numbers,
        sizes_from_numbers,
    ],
)
def test_it_is_one_program_under_dynamo_and_in_an_artifact(function, tmp_path):
    x, w = torch.randn(6, 4), torch.randn(4, 4)
    exported = strop.compile(function, (x, w), strict=True, dynamic={"x": [0]}, verify=True)
    assert len(exported.explain().as_dict()["regions"]) == 1
    exported.save(tmp_path / "model.strop")
    longer = torch.randn(9, 4)
    for fast in (strictly(function), exported, strop.load(tmp_path / "model.strop")):
        for given in (x, -x, x.abs(), -x.abs(), *([longer] if isinstance(fast, strop.CompiledModel) else [])):
            torch.testing.assert_close(
                fast(given, w), function(given, w), rtol=1e-4, atol=1e-4, equal_nan=True
            )


def test_an_artifact_checks_what_the_model_asserts(tmp_path):
    def first_rows(x, n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= 3)
        return x[:count] * 2

    strop.compile(first_rows, (torch.ones(5), torch.tensor(2))).save(tmp_path / "model.strop")
    loaded = strop.load(tmp_path / "model.strop")
    assert loaded(torch.ones(5), torch.tensor(3)).tolist() == [2, 2, 2]
    with pytest.raises(strop.InputError, match="<= 3"):
        loaded(torch.ones(5), torch.tensor(4))


@pytest.mark.parametrize("choose", [torch.max, lambda x: x.min(0)[1], lambda x: x.long().aminmax()[0]])
def test_an_empty_selection_has_no_extreme(choose):
    def function(x):
        return choose(x[x > 0])

    x = torch.arange(1.0, 5)
    for fast in (strictly(function), strop.compile(function, (x,))):
        torch.testing.assert_close(fast(x), function(x))
        with pytest.raises((strop.InputError, RuntimeError), match=r"no elements|assert"):
            fast(-x)


def test_a_scan_is_part_of_the_graph():
    explanation = strop.compile(recurrence, (torch.randn(50, 4), torch.randn(4, 4))).explain()
    assert not explanation.as_dict()["dynamic"]
    assert "contract 50x4x4" in explanation  # the products with the rows, for all steps at once


def test_a_branch_that_needs_pytorch_falls_back_whole():
    def function(x):
        return torch.cond(x.sum() > 0, lambda: torch.linalg.pinv(x).contiguous(), lambda: x * 2, ()) + 1

    x = torch.eye(3) * 2
    with pytest.warns(strop.StropWarning, match="cond: it needs aten.linalg_pinv"):
        torch.testing.assert_close(torch.compile(function, backend="strop")(x), function(x))


def test_gradients_flow_through_a_mask():
    x, w = torch.randn(6, 4, requires_grad=True), torch.randn(4, 4, requires_grad=True)

    def loss(x, w):
        return (x[x[:, 0] > 0] @ w).tanh().sum()

    with torch.enable_grad():
        torch.testing.assert_close(*(torch.autograd.grad(f(x, w), (x, w)) for f in (strictly(loss), loss)))


def test_a_flow_is_tuned_and_calibrated():
    layer, x = torch.nn.Linear(64, 64), torch.randn(40, 64)

    def function(x):
        return layer(x[x[:, 0] > 0])

    tuned = strop.compile(function, (x,), tune=strop.Tuning(num_trials=4))
    torch.testing.assert_close(tuned(x), function(x))
    narrow = strop.compile(function, (x,), precision="int8", calibration=[(x,)])
    assert "(int8)" in narrow.explain()
    torch.testing.assert_close(narrow(x), function(x), rtol=0, atol=0.05)


def test_a_mixture_of_experts_is_one_program():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=100, num_hidden_layers=2, num_local_experts=4, **sizes)
    model = transformers.MixtralForCausalLM(config).eval()
    fast = strictly(model)
    with counting() as compilations:
        for _ in range(2):
            ids = torch.randint(100, (2, 7))
            torch.testing.assert_close(fast(ids).logits, model(ids).logits)
    assert compilations() == 1
