"""Each translation of an ATen operator, against eager."""

import pytest
import strop
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import strictly

pytestmark = pytest.mark.usefixtures("inference")


def check(function, *inputs):
    got = strop.compile(function, inputs, strict=True)(*inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=1e-4, atol=2e-5, equal_nan=True)


FAMILIES = {
    "arithmetic": lambda x, n: (
        x + n,
        torch.sub(x, n, alpha=3),
        2 - x,
        x * 3,
        n / 4,
        -n,
        n.abs(),
        n * 600_000_007,
    ),
    "powers": lambda x, n: (x**2, x**-1, x**0.5, x**0, n**3, x.rsqrt(), x.reciprocal(), x.log(), n.exp()),
    "limits": lambda x, n: (
        x.clamp(-1, 0.5),
        n.clamp(min=0),
        torch.maximum(x, n),
        torch.minimum(x, -x),
        F.relu6(x),
    ),
    "activations": lambda x, n: [
        f(x * 40)
        for f in (F.relu, F.silu, F.gelu, F.hardswish, F.hardsigmoid, F.leaky_relu, F.tanh, F.sigmoid)
    ],
    "logic": lambda x, n: (
        x > n,
        n <= 0.5,
        (n != 1) & ~(x >= 0),
        (n == 0) | (x < 0),
        n ^ 5,
        ~n,
        x.logical_not(),
    ),
    "selection": lambda x, n: (
        torch.where(x > 0, x, n),
        x.masked_fill(n > 0, -torch.inf),
        (x * 3).int(),
        n.bool(),
    ),
    "creation": lambda x, n: (
        x + torch.arange(19),
        torch.arange(9, 1, -3),
        torch.ones_like(n),
        x.new_full((2,), 7),
    ),
    "views": lambda x, n: [
        v + 1
        for v in (
            x.permute(2, 0, 1).reshape(-1, 5),
            x[1, ::2, -7:40],
            x[:, 3:1],
            x[:, None].expand(2, 3, 5, 19),
        )
    ],
    "joins": lambda x, n: (
        torch.cat([x, n.expand(2, 5, 19)], 2),
        torch.stack(x.chunk(2)),
        F.pad(x, (2, -1, 0, 3), value=4),
    ),
    "indexing": lambda x, n: (x[:, :, n], x[:, n, n], F.embedding(n.abs(), x[0]), x.gather(1, n.abs()[None])),
    "reductions": lambda x, n: (x.sum(), x.mean((0, 2)), x.amax(1, True), n.amin(1), (n > 0).sum(0), x.max()),
    "normalising": lambda x, n: (
        x.softmax(1),
        x.log_softmax(-1),
        F.layer_norm(x, (5, 19)),
        F.layer_norm(x, (19,), x[0, 0]),
    ),
    "products": lambda x, n: (
        x @ x.mT,
        x @ x[0, 0],
        x[0, 0] @ x.mT,
        torch.addmm(x[0, 0, :5], x[0], x[1].T, beta=-2, alpha=0.5),
    ),
    "windows": lambda x, n: (
        F.adaptive_avg_pool2d(x, (7, 4)),
        F.conv1d(x, x[:, :, :3], padding=1),
        F.max_pool2d(x, 2),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family):
    check(FAMILIES[family], torch.randn(2, 5, 19), torch.randint(-4, 5, (5, 19)))


def test_attention_with_masks_and_shared_heads():
    def attend(q, k, v, mask):
        attention = F.scaled_dot_product_attention
        by_hand = (q @ q.mT).masked_fill(~mask, -torch.inf).softmax(-1) @ q
        return (
            attention(q, q, q, mask),
            attention(q, k, v, is_causal=True, enable_gqa=True, scale=0.3),
            by_hand,
        )

    mask = torch.rand(2, 1, 7, 7) > 0.3
    mask[1, 0, 2] = False  # zeros from attention, and NaN by hand
    check(attend, torch.randn(2, 4, 7, 8), torch.randn(2, 2, 9, 8), torch.randn(2, 2, 9, 5), mask)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.sampled_from([(3, 20, 1), (34, 6, 2), (5, 10, 5)])
)
def test_convolution(size, stride, padding, dilation, channels):
    inputs, outputs, groups = channels
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups).requires_grad_(False)
    check(layer, torch.randn(2, inputs, 9, 11))


@given(pairs(1, 4), pairs(1, 4), pairs(0, 2), st.booleans())
def test_pooling(size, stride, padding, ceil_mode):
    assume(all(2 * pad <= side for pad, side in zip(padding, size, strict=True)))

    def pool(x):
        averages = [F.avg_pool2d(x, size, stride, padding, ceil_mode, counted) for counted in (True, False)]
        return *averages, F.max_pool2d(x, size, stride, padding, ceil_mode=ceil_mode)

    check(pool, -torch.rand(1, 3, 8, 9, generator=torch.Generator().manual_seed(0)) - 1)


@given(
    st.sampled_from(["nearest", "nearest-exact", "linear", "bicubic", "area"]),
    st.integers(1, 3),
    st.sampled_from([0.4, 1.0, 1.01, 1.15, 1.5, 2.0, 2.01, 2.15, 3.0]),
    st.sampled_from([(2, 5), (4, 6), (2, 70), (4, 70)]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
@settings(max_examples=60)
def test_resizing_picks_eagers_pixels(mode, rank, scale, sizes, flags):
    (channels, width), (channels_last, align, antialias) = sizes, flags
    rank = 2 if mode == "bicubic" else rank
    options = {"scale_factor": scale, "mode": mode}
    if mode in ("linear", "bicubic"):
        name = ("linear", "bilinear", "trilinear")[rank - 1] if mode == "linear" else mode
        options |= {"mode": name, "align_corners": align, "antialias": antialias and rank == 2}
    x = torch.randn(
        2, *(3, width, width)[-rank:], channels, generator=torch.Generator().manual_seed(0)
    ).movedim(-1, 1)
    x = x if channels_last else x.contiguous()
    torch._dynamo.reset()
    got = strictly(lambda x: F.interpolate(x, **options))(x)
    torch.testing.assert_close(got, F.interpolate(x, **options), rtol=1e-4, atol=1e-4)


@given(pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2), st.sampled_from([1, 2]), st.booleans())
def test_transposed_convolution_and_gradients(size, stride, padding, dilation, groups, transposed):
    extra = [step - 1 if transposed else 0 for step in stride]
    geometry = (stride, padding, dilation, transposed, extra, groups)

    def function(x, weight):
        y = torch.ops.aten.convolution(x, weight, None, *geometry)
        return y, torch.ops.aten.convolution_backward(y.sin(), x, weight, [y.shape[1]], *geometry, [True] * 3)

    torch.manual_seed(0)
    check(function, torch.randn(2, 4, 9, 8), torch.randn(4, 4 // groups, *size) / 4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("bins", "low", "high"), [(1, 0, 1), (7, -0.3, 1.1), (100, -3, 3)])
def test_histc_picks_eagers_bin_at_every_edge(dtype, bins, low, high):
    edges = torch.linspace(low, high, bins + 1, dtype=dtype)
    strays = torch.tensor([low - 1, high + 1, torch.nan, torch.inf, -torch.inf], dtype=dtype)
    x = torch.cat([edges, edges.nextafter(edges - 1), edges.nextafter(edges + 1), strays])
    check(lambda x: x.histc(bins, low, high), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_histc_takes_an_empty_range_from_the_data(dtype):
    def count(x):
        return x.histc(6), x.histc(5, 2, 2), x[:0].histc(3)

    x, limits = torch.randn(9, 31, dtype=dtype), torch.finfo(dtype)
    fast = strop.compile(count, (x,), strict=True)
    constants = (0, 0.1, 2 / limits.eps, -4 / limits.eps, 1e30, limits.min, limits.max)
    for data in (x, x * limits.tiny / 64, *(torch.full_like(x, value) for value in constants)):
        torch.testing.assert_close(fast(data), count(data), rtol=0, atol=0)
    for value in (torch.nan, torch.inf, limits.min):
        x[4, 7] = value
        with pytest.raises(strop.InputError):
            fast(x)


@pytest.mark.parametrize(
    ("dtype", "high"), [(torch.bfloat16, 2), (torch.float16, 2), (torch.float32, 1 + 1e-12)]
)
def test_histc_stays_in_pytorch_where_it_would_differ(dtype, high):
    x = torch.ones(5000, dtype=dtype)
    with pytest.warns(strop.StropWarning, match="histc"):
        got = strop.compile(lambda x: x.histc(4, 1, high), (x,))(x)
    assert torch.equal(got, x.histc(4, 1, high))


def test_the_core_sets_other_gradients():
    aten = torch.ops.aten

    def function(x, ids):
        pooled, places = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        normal, mean, scale = aten.native_layer_norm(x, [9], x[0, 0, 0], None, 1e-5)
        grouped = aten.native_group_norm(x, None, None, 2, 4, 63, 2, 1e-5)
        return (
            aten.avg_pool2d_backward(pooled, x, [3, 3], [2, 2], [1, 1], False, False, None),
            aten._adaptive_avg_pool2d_backward(pooled, x),
            aten.max_pool2d_with_indices_backward(pooled, x, [3, 3], [2, 2], [1, 1], [1, 1], False, places),
            aten.native_layer_norm_backward(
                normal.sin(), x, [9], mean, scale, x[0, 0, 0], None, [True, True, False]
            )[:2],
            aten.native_group_norm_backward(
                x.sin(), x, *grouped[1:], None, 2, 4, 63, 2, [True, False, False]
            )[0],
            aten.embedding_dense_backward(x[0, 0], ids, 5, -1, False),
            F.fold(x[0].reshape(1, 28, 9), (4, 4), 2),
        )

    check(function, torch.randn(2, 4, 7, 9), torch.randint(0, 5, (7,)))


def test_the_core_set_is_compiled():
    """But for reading a number, which is no operator here."""
    from strop._torch.expansion import decomposition_of, own_operators
    from strop._torch.whole import replacements

    packets = [getattr(torch.ops.aten, name) for name in dir(torch.ops.aten)]
    overloads = [getattr(p, name) for p in packets if hasattr(p, "overloads") for name in p.overloads()]
    core = [op for op in overloads if torch.Tag.core in op.tags and not str(op).startswith("aten.sym_")]
    missing = {
        str(op)
        for op in (op for op in core if not op._schema.is_mutable)  # tracing leaves none that writes
        if not (str(op) in own_operators() or op in replacements() or decomposition_of(op))
    }
    assert len(core) > 150
    assert missing == {"aten._local_scalar_dense.default"}
