"""Values for which a faster form of a layer would give other results than its definition."""

import numpy as np
import pytest
import strop
import torch
from support import either_way, normal, onnx_model
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("inference")


@either_way
def test_a_convolution_counts_exactly(compile_):
    layer = torch.nn.Conv2d(32, 32, 3, padding=1, bias=False)
    layer.weight.copy_(torch.randint(-3, 4, layer.weight.shape))
    x = torch.randint(0, 256, (1, 32, 24, 24)).float()
    assert torch.equal(compile_(layer, (x,))(x), layer(x))


def test_weights_that_become_whole_numbers_give_exact_results_from_then_on():
    layer, x = torch.nn.Conv2d(32, 32, 3, bias=False), torch.randint(0, 9, (1, 32, 26, 26)).float()
    fast = torch.compile(layer, backend="strop")
    assert "winograd" in strop.graph_for(fast, x)
    layer.weight.copy_((layer.weight * 99).round())
    assert torch.equal(fast(x), layer(x))


def test_equal_windows_give_equal_results_where_they_are_compared():
    layer, x = torch.nn.Conv2d(32, 32, 3), torch.randn(1, 32, 1, 1).expand(1, 32, 26, 26).contiguous()

    def peaks(x):
        heat = layer(x).sigmoid()
        return heat == functional.max_pool2d(heat, 3, 1, 1)

    assert strop.compile(peaks, (x,))(x).all()


@pytest.mark.parametrize("activation", [torch.relu, functional.leaky_relu, functional.mish])
def test_training_keeps_winograd_before_activations_and_pools(activation):
    layer, x = torch.nn.Conv2d(32, 32, 3, padding=1), torch.randn(4, 32, 24, 24)
    fast = torch.compile(lambda x: functional.max_pool2d(activation(layer(x)), 2), backend="strop")
    with torch.enable_grad():
        assert "winograd" in strop.graph_for(fast, x)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("scale", [np.inf, -3e38])
def test_a_huge_scale_is_not_folded(scale, has_bias):
    x, w, bias = normal(4, 24) / 100, 10 * normal(24, 8, seed=1), normal(8, seed=2) * has_bias / 10
    sums = "h = MatMul(x, w) b = Add(h, bias)" if has_bias else "b = MatMul(x, w)"
    for scales in (np.float32(scale), np.where(np.arange(8) == 3, scale, np.arange(8)).astype("f")):
        model = onnx_model(
            f"(float[4, 24] x) => (float[4, 8] y) {{ {sums} y = Mul(b, s) }}", w=w, bias=bias, s=scales
        )
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(strop.compile(model)(x), (x @ w + bias) * scales, rtol=1e-3)


def test_a_scale_may_become_infinite_between_calls():
    layer, gain, x = torch.nn.Linear(24, 8), torch.nn.Parameter(torch.ones(8)), torch.randn(4, 24)
    fast = torch.compile(lambda x: layer(x) * gain, backend="strop")
    for value in (2, torch.inf, 3):
        gain[5] = value
        torch.testing.assert_close(fast(x), layer(x) * gain)


@pytest.mark.parametrize("precision", ["int8-weights", "int4-weights"])
@pytest.mark.parametrize("rows", [1, 9])
def test_a_huge_input_with_small_weights_leaves_its_row_alone(precision, rows):
    weight = normal(256, 70)
    weight[[5, 200]] = 0
    model = onnx_model("(float[rows, 256] x) => (float[rows, 70] y) { y = MatMul(x, w) }", w=weight)
    x = normal(rows, 256, seed=1)
    fast, in_floats = (strop.compile(model, (x,), precision=precision, opt_level=level) for level in (3, 2))
    assert "fixed_point" in fast.explain()
    for place, value in ((5, 1e5), (200, -1e30), (7, np.inf)):
        x[-1, place] = value
        np.testing.assert_allclose(fast(x), in_floats(x), atol=0.02)


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_chains_of_views_compile(dynamic):
    def chain(x):
        for step in range(18):
            x = x[1:] - x[:-1] * 0.5 if step % 4 == 0 else x[1:]
            x = x.reshape(-1, *[(10, 21), (14, 15), (6, 35)][step % 3]).mT
        return x

    x = torch.randn(50, 210)
    fast = strop.compile(chain, (x,), dynamic={"x": [0]} if dynamic else None, strict=True)
    torch.testing.assert_close(fast(x), chain(x))


def test_a_few_filters_that_see_only_zeros_give_zeros(inference):
    layer, x = torch.nn.Conv2d(32, 32, 3, padding=1, bias=False), torch.randn(1, 32, 32, 32)
    layer.weight[:4, 1:], x[0, 0, 5:18, 6:19] = 0, 0
    fast = strop.compile(layer, (x,))
    assert "winograd" in fast.explain()
    assert torch.equal(fast(x) == 0, layer(x) == 0)


def test_scales_are_not_folded_if_their_product_is_huge(inference):
    layer, x = torch.nn.Linear(16, 16), torch.randn(3, 16)

    def scaled(x):
        return layer(x) * 1e12 * 1e12 * 1e12 * 1e12

    assert torch.equal(strop.compile(scaled, (x,))(x), scaled(x))


@pytest.mark.parametrize(
    ("step", "in_numpy"),
    [
        ("n{0} = Shape(v{0}) e{0} = Sub(n{0}, one) v{1} = Slice(v{0}, zero, e{0})", lambda x: x[:-1]),
        (
            "a{0} = Reshape(v{0}, six) b{0} = Transpose(a{0}) "
            "c{0} = Reshape(b{0}, ten) v{1} = Transpose(c{0})",
            lambda x: x.reshape(-1, 6).T.reshape(-1, 10).T,
        ),
    ],
    ids=["slices", "reshapes"],
)
def test_sizes_may_follow_from_each_other_in_long_chains(step, in_numpy):
    count, x = 150, normal(300)
    nodes = " ".join(step.format(i, i + 1) for i in range(count))
    numbers = {"zero": [0], "one": [1], "six": [-1, 6], "ten": [-1, 10]}
    model = onnx_model(
        f"(float[n] v0) => (float[] v{count}) {{ {nodes} }}",
        **{name: np.array(value) for name, value in numbers.items()},
    )
    got = strop.compile(model)(x)
    for _ in range(count):
        x = in_numpy(x)
    np.testing.assert_array_equal(got, x)


def test_a_variance_overflows_no_sooner_than_eagers(inference):
    x = torch.randn(64, 4096)
    x[0] = 1e19
    torch.testing.assert_close(strop.compile(lambda x: x.var(0), (x,))(x), x.var(0), rtol=1e-4, atol=0)


def test_an_infinity_meets_the_padding_of_a_plain_sum(inference):
    x, y = torch.randn(3, 100), torch.randn(3, 200)
    y[:, 0] = torch.inf
    assert strop.compile(lambda x, y: (functional.pad(x, (50, 50)) * y).sum(-1), (x, y))(x, y).isnan().all()


def test_a_mask_under_a_clamp_counts_in_skipping_keys(inference):
    low = torch.finfo(torch.float32).min
    q, k, v = torch.randn(3, 1, 8, 128, 16)
    padding, causal = torch.zeros(128), torch.full((128, 128), low).triu(1)
    padding[:40] = low

    def attention(q, k, v, padding, causal):
        return ((q @ k.mT + padding).clamp(min=low) + causal).softmax(-1) @ v * 2

    inputs = (q, k, v, padding, causal)
    torch.testing.assert_close(
        strop.compile(attention, inputs)(*inputs), attention(*inputs), rtol=1e-4, atol=1e-4
    )
