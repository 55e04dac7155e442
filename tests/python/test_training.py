"""Compiled gradients and optimiser steps, against eager."""

import copy
import warnings
from types import SimpleNamespace

import pytest
import strop
import torch
import torch.nn.functional as F
import torchvision
import transformers
from strop._torch import cuts, region
from support import soak_but
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def _without_fallbacks():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with warnings.catch_warnings(action="error", category=strop.StropWarning):
        yield


def compiled(model, **options):
    return torch.compile(model, backend="strop", options={"strict": True} | options)


def gradients(function, model, inputs):
    """The results, then the input and parameter gradients of a random combination of them."""
    results = [
        x for x in pytree.tree_leaves(function(*inputs)) if isinstance(x, torch.Tensor) and x.requires_grad
    ]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    leaves = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    return [*results, *torch.autograd.grad(results, leaves, weights, materialize_grads=True)]


def assert_near(got, expected, tolerance=1e-4):
    """Relative to each tensor's size, and for one that is only rounding error, to the largest's."""
    largest = max(float(x.detach().abs().max()) for x in expected)
    for a, b in zip(got, expected, strict=True):
        assert_close(a, b, rtol=0, atol=tolerance * max(float(b.detach().abs().max()), 1e-2 * largest))


def check(model, *inputs, tolerance=1e-4, fast=None):
    twin = copy.deepcopy(model)
    assert_near(gradients(fast or compiled(model), model, inputs), gradients(twin, twin, inputs), tolerance)
    assert_close(list(model.buffers()), list(twin.buffers()), rtol=tolerance, atol=tolerance)


def check_function(function, inputs, fast=None):
    assert_near(*(gradients(each, nn.Identity(), inputs) for each in (fast or compiled(function), function)))


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 16, 3, 2, 1, groups=16),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 5),
    )


@pytest.mark.parametrize(
    "geometry",
    [(3, 1, 1, 1, 1), (3, 2, 1, 1, 1), (1, 2, 0, 1, 1), (7, 2, 3, 1, 1), (3, 1, 0, 2, 2), (3, 1, 1, 1, 64)],
)
def test_convolution(geometry):
    check(nn.Conv2d(64, 64, *geometry), torch.randn(3, 64, 13, 14, requires_grad=True))


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.MaxPool2d(3, 1, 1, 2),
        nn.AdaptiveMaxPool2d(4),
    ],
)
def test_pooling(pool):
    check(pool, torch.randn(2, 5, 11, 9, requires_grad=True))


@pytest.mark.parametrize(
    ("causal", "masked", "heads"), [(False, False, 4), (True, False, 2), (False, True, 4)]
)
def test_attention(causal, masked, heads):
    class Attention(nn.Module):
        def forward(self, *operands):
            return F.scaled_dot_product_attention(*operands, mask, is_causal=causal, enable_gqa=heads != 4)

    mask = torch.rand(2, 1, 19, 23) > 0.3 if masked else None
    shapes = [(2, 4, 19, 16), *[(2, heads, 23, 16)] * 2]
    check(Attention(), *(torch.randn(shape, requires_grad=True) for shape in shapes))


def saved_by(function, *inputs):
    """The result, and the tensors that it keeps for the backward pass."""
    result = function(*inputs)
    return result, [x for x in result.grad_fn.saved_tensors if x is not None]


def test_attention_with_dropout_saves_no_scores_and_has_one_mask_both_ways():
    """With the identity for values, the result is the weights, and so shows the mask."""
    query, key = (torch.randn(2, 4, 48, 8, requires_grad=True) for _ in range(2))
    value = torch.eye(48).repeat(2, 4, 1, 1).requires_grad_()
    fast = compiled(lambda *operands: F.scaled_dot_product_attention(*operands, dropout_p=0.25))
    weights = fast(query, key, value)
    assert 0.23 < (weights == 0).float().mean() < 0.27
    expected = ((query @ key.mT / 8**0.5).softmax(-1) * (weights != 0) / 0.75) @ value
    assert_near(
        *(gradients(lambda *_, y=y: y, nn.Identity(), (query, key, value)) for y in (weights, expected))
    )
    assert max(x.numel() for x in saved_by(fast, query, key, key.clone())[1]) == query.numel()


@pytest.mark.parametrize("hidden", [-1e9, torch.finfo(torch.float32).min])
def test_a_query_that_sees_only_padding_weighs_all_keys_alike(hidden):
    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, torch.full((4, 16), hidden), dropout_p=1e-9)

    operands = [torch.randn(1, 2, length, 8, requires_grad=True) for length in (4, 16, 16)]
    check_function(attend, operands)


@pytest.mark.parametrize(("causal", "masked", "heads"), [(True, False, 2), (False, True, 4)])
def test_either_pass_of_attention_with_dropout_may_fall_back(causal, masked, heads):
    def attend(*operands):
        return torch.ops.strop.attend(*operands, mask, seed, 0.3, causal, None)[0]

    mask, seed = torch.rand(2, 4, 19, 23) > 0.9 if masked else None, torch.tensor(2**61 + 5)
    operands = [
        torch.randn(shape, requires_grad=True) for shape in [(2, 4, 19, 16), *[(2, heads, 23, 16)] * 2]
    ]
    check_function(attend, operands)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2}),
        (nn.LSTM, {"bidirectional": True, "batch_first": True, "bias": False}),
        (nn.GRU, {"num_layers": 2}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_a_recurrent_layer_trains_as_a_loop(kind, options):
    model, x = kind(12, 20, **options), torch.randn(40, 40, 12, requires_grad=True)
    check(model, x, fast=(fast := compiled(lambda x: model(x))))
    assert len(strop.graph_for(fast, x).as_dict()["kernels"]) < 80  # under one for each step each way


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_transformers(family):
    config = getattr(transformers, f"{family}Config")(
        hidden_size=64, num_hidden_layers=1, num_attention_heads=4, vocab_size=50, use_cache=False
    )
    check(transformers.AutoModel.from_config(config).eval(), torch.randint(0, 50, (3, 17)))


@pytest.mark.parametrize("name", soak_but(["resnet18"], ["resnet18", "mobilenet_v2"]))
def test_convolutional_networks(name):
    """Their activations and pools are made smooth: at a kink, a rounding error changes a whole gradient."""
    model = torchvision.models.get_model(name, num_classes=10)
    smooth = {
        nn.ReLU: nn.SiLU(),
        nn.ReLU6: nn.SiLU(),
        nn.MaxPool2d: nn.AvgPool2d(2),
        nn.Dropout: nn.Identity(),
    }
    for place, layer in list(model.named_modules()):
        if type(layer) in smooth:
            model.set_submodule(place, smooth[type(layer)])
    check(model, torch.randn(4, 3, 64, 64), tolerance=1e-3)


@pytest.mark.soak
def test_with_its_kinks_a_network_is_as_near_float64_as_eager_is():
    model, x = torchvision.models.resnet18(num_classes=10), torch.randn(8, 3, 64, 64)
    wide = copy.deepcopy(model).double()
    exact = torch.cat([each.flatten() for each in gradients(wide, wide, (x.double(),))])
    own, eager = (
        (torch.cat([each.flatten() for each in gradients(function, model, (x,))]) - exact).norm()
        / exact.norm()
        for function in (compiled(model), model)
    )
    assert own < max(3 * eager, 2e-2)


@pytest.mark.parametrize("backend", ["strop", "aot_eager"])
def test_a_value_that_is_written_by_a_mask_or_by_indices(backend):
    """strop wraps these operators, which must change nothing for another backend."""

    def write(x, value):
        y = x.sin()
        y[mask] = value
        y[indices] += value
        return y.index_fill_(0, indices[:1], value[0] if backend == "strop" else 2)

    compiled(torch.sin)(torch.ones(1))
    mask, indices = torch.rand(6, 5) > 0.5, torch.tensor([2, 4])
    inputs = torch.randn(6, 5, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    check_function(write, inputs, fast=torch.compile(write, backend=backend))


def test_a_buffer_that_is_written_and_then_read():
    class Growing(nn.Linear):
        def forward(self, x):
            self.scale.mul_(2)
            return (x * self.scale.sin()) @ (self.weight * self.scale.t())

    model = Growing(8, 8, bias=False)
    model.register_buffer("scale", torch.rand(8, 8))
    check(model, torch.randn(8, 8, requires_grad=True))


def test_a_long_backward_pass_frees_what_was_saved_as_it_goes(monkeypatch):
    monkeypatch.setattr(cuts, "_LEAST_BYTES", 1 << 14)
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(64, 64), nn.GELU())))
    x, fast = torch.randn(50, 64), compiled(model)
    check(model, x, fast=fast)

    result, saved = saved_by(fast, x)
    activations = [StorageWeakRef(each.untyped_storage()) for each in saved if each.shape == x.shape]
    del saved
    alive = []

    def note(_):
        alive.append(sum(not each.expired() for each in activations))

    monkeypatch.setattr(region, "call_observers", [SimpleNamespace(append=note)])
    result.sum().backward()
    assert len(alive) >= 3
    assert alive[-1] < alive[0] / 2


def test_a_smaller_last_batch_and_a_change_of_mode():
    model = small_cnn()
    fast = compiled(model)
    for batch, training in [(6, True), (4, True), (4, False), (5, True)]:
        check(model.train(training), torch.randn(batch, 3, 12, 12), fast=fast)


def test_frozen_parameters_and_accumulation():
    model = small_cnn()
    model[0].requires_grad_(False)
    twin, batches = copy.deepcopy(model), torch.randn(3, 4, 3, 12, 12)
    for function in (compiled(model), twin):
        for loss in [F.cross_entropy(function(x), torch.arange(4)) for x in batches]:
            loss.backward()
    assert model[0].weight.grad is None
    assert_near(*([p.grad for p in each.parameters() if p.requires_grad] for each in (model, twin)))


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        check(
            nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 8)), torch.randn(16, 32), tolerance=3e-2
        )


def test_dropout_has_one_mask_both_ways_and_repeats_with_its_seed():
    def step(**options):
        torch.manual_seed(3)
        y = compiled(lambda x: F.dropout(x, 0.5), **options)(x)
        return y, *torch.autograd.grad(y.sum(), x)

    x = torch.ones(300, 300, requires_grad=True)
    y, gradient = step()
    assert torch.equal(y, gradient)
    assert 0.45 < (y == 0).float().mean() < 0.55
    assert torch.equal(step(threads=1)[1], gradient)


def test_checkpointing_within_the_graph():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    check(model, torch.randn(4, 8), fast=compiled(lambda x: checkpoint(model, x, use_reentrant=False)))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("within", [False, True])
def test_checkpointing_gets_the_same_mask_twice(reentrant, within):
    def dropped(x):
        return F.dropout(x, 0.5)

    def relaxed(function):
        return torch.compile(function, backend="strop")

    x = torch.ones(256, requires_grad=True)
    with warnings.catch_warnings(action="ignore", category=strop.StropWarning):
        if within:
            y = compiled(lambda x: checkpoint(dropped, x, use_reentrant=reentrant))(x)
        else:
            y = checkpoint(relaxed(dropped), x, use_reentrant=reentrant)
        y.sum().backward()
    assert_close(x.grad, y)


def test_a_retained_graph_gives_the_same_bits_again():
    model = small_cnn()
    fast, x = compiled(model), torch.randn(4, 3, 12, 12)
    fast(x).sum().backward()
    loss = fast(x).square().sum()
    first, second = (torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


def test_a_double_backward_is_refused():
    x = torch.randn(4, requires_grad=True)
    [gradient] = torch.autograd.grad(compiled(lambda x: x.sin().sum())(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        gradient.sum().backward()


@pytest.mark.parametrize(("kind", "options"), [(torch.optim.SGD, {"momentum": 0.9}), (torch.optim.AdamW, {})])
def test_an_optimiser_step(kind, options):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 4))
    twin = copy.deepcopy(model)
    steps = (
        compiled(kind(model.parameters(), 0.1, **options).step),
        kind(twin.parameters(), 0.1, **options).step,
    )
    for _ in range(3):
        for a, b in zip(model.parameters(), twin.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for step in steps:
            step()
        assert_close(list(model.parameters()), list(twin.parameters()))


def test_clipping_gradients():
    x = torch.ones(4, requires_grad=True)
    x.grad = torch.full((4,), 3.0)
    assert_close(compiled(nn.utils.clip_grad_norm_)([x], 1.0), torch.tensor(6.0))
    assert_close(x.grad, torch.full((4,), 0.5))


@pytest.mark.soak
def test_a_step_is_benchmarked(strop_json, tmp_path):
    path = tmp_path / "model.py"
    path.write_text("import torch\ndef model(): return torch.nn.Linear(8, 4), (torch.randn(3, 8),)\n")
    [report] = strop_json("bench", f"{path}:model", "--train", "--benchmark-repeat", 3)["models"]
    assert [(engine["engine"], engine["failure"]) for engine in report["engines"]] == [
        ("strop", None),
        ("eager", None),
    ]
