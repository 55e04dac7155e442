"""The kinds of operator that have kernels or translations of their own, against eager and on each target."""

import functools
import math
import random

import numpy as np
import pytest
import strop
import torch
import torch.nn.functional as F
import torchvision
from strop._torch.inspection import profile_call
from support import normal, onnx_model, strictly
from torch import randint, randn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")
on_each_width = pytest.mark.parametrize("target", ["native", "emulated-x86-64-v3", "x86-64"])


def check(function, *inputs, rtol=1e-4, atol=2e-5, **options):
    fast = strop.compile(function, inputs, strict=True, **options)
    assert_close(fast(*inputs), function(*inputs), rtol=rtol, atol=atol, equal_nan=True)
    return fast


@on_each_width
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.float64])
def test_copies_are_exact_at_their_borders(target, dtype):
    def copies(x):
        return (
            torch.cat([x[..., i : 2 * i + 1] for i in range(9)], -1),
            torch.cat([x, x[:, :3], x + 1], 1),
            [torch.stack([x + i for i in range(count)], -1) for count in (2, 3, 5)],
            [F.pad(x, (3, 5, 2, 1), mode) for mode in ("reflect", "replicate")],
            x.roll((5, -7), (1, 2)),
            x.flip(-1),
            x.repeat_interleave(3, -1),
            x.permute(1, 2, 0).contiguous(),
            F.pixel_shuffle(x.repeat(4, 1, 1), 2),
        )

    check(copies, randint(100, (3, 130, 91)).to(dtype), rtol=0, atol=0, target=target)


def test_a_concatenation_of_dynamic_lengths_has_no_conditions():
    fast = strop.compile(
        lambda a, b: torch.cat([a, b.flip(1)], 1), (randn(3, 20), randn(3, 30)), dynamic=True
    )
    for left, right in ((2, 40), (17, 5), (64, 64)):
        a, b = randn(3, left), randn(3, right)
        assert_close(fast(a, b), torch.cat([a, b.flip(1)], 1), rtol=0, atol=0)
    assert "when" not in fast.source("kernels")


@pytest.mark.parametrize(
    "settings", [{"padding": 1}, {"stride": (2, 3), "padding": 2}, {"stride": 2, "dilation": 3}]
)
def test_patches_fold_without_a_scatter(settings):
    def there_and_back(x):
        patches = F.unfold(x, (3, 4), **settings)
        return patches, F.fold(patches.sin(), x.shape[2:], (3, 4), **settings)

    assert "scatter" not in check(there_and_back, randn(2, 3, 15, 110)).source("kernels")


@on_each_width
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.int32])
def test_wide_types_are_multiplied_in_tiles(target, dtype):
    layer = torch.nn.Linear(70, 37, bias=False).requires_grad_(False)
    layer.weight.data = randint(-(10**6), 10**6, (37, 70)).to(dtype)
    x, y = (randint(-(10**6), 10**6, shape).to(dtype) for shape in ((29, 70), (37, 21)))
    fast = check(lambda x, y: (layer(x), layer(x).remainder(1000) @ y), x, y, rtol=0, atol=0, target=target)
    assert fast.source("kernels").count("contract") >= 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("queries", [1, 20])
def test_grouped_attention_in_either_float(dtype, queries):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    shapes = (1, 6, queries, 32), (1, 3, 201, 32), (1, 3, 201, 48)
    check(attend, *(randn(shape, dtype=dtype) for shape in shapes), randn(6, queries, 201) > -1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_functions_keep_their_precision_and_their_poles(dtype):
    edges = [0.0, -0.0, 1, -1, 2, -3, 1e-30, 1e30, 700, -740, 1 - 1e-7, math.inf, -math.inf, math.nan]
    x = torch.cat([torch.tensor(edges), randn(999) * 9, torch.rand(999) * 2 - 1]).to(dtype)

    def functions(x):
        return x.lgamma(), x.digamma(), x.erfinv(), x.exp(), x.exp2(), x.logaddexp(x.roll(1)), x.logaddexp(x)

    epsilon = torch.finfo(dtype).eps
    got = strop.compile(functions, (x,), strict=True)(x)
    expected = [y.to(dtype) for y in functions(x.double())]
    assert_close(
        got,
        expected,
        rtol=(2000 if dtype == torch.float64 else 8) * epsilon,
        atol=20 * epsilon,
        equal_nan=True,
    )


def test_powers_and_their_logarithms_are_exact():
    for dtype in (torch.float32, torch.float64):
        n = torch.arange(11, dtype=dtype)
        fast = strop.compile(lambda n: (n.exp2(), n.exp2().log2(), (10**n).log10()), (n,))
        assert [x.tolist() for x in fast(n)] == [[2**i for i in range(11)], n.tolist(), n.tolist()]


def test_the_median_of_a_long_row_is_found_by_counting():
    x = randn(3, 70_000).round(decimals=2)
    x[1, 5] = math.nan
    fast = strop.compile(
        lambda x: (*x.median(1), x.nanmedian(1)[0], x.to(torch.int16).median()), (x,), dynamic=False
    )
    values, places, *others = fast(x)
    expected = x.median(1)[0], x.median(1)[0], x.nanmedian(1)[0], x.to(torch.int16).median()
    assert_close((values, x[range(3), places], *others), expected, rtol=0, atol=0, equal_nan=True)
    assert "sort" not in fast.source("kernels")


@pytest.mark.parametrize("target", ["native", "x86-64", "opencl"])
@pytest.mark.parametrize(("mode", "width"), [("sum", 70), ("mean", 1), ("max", 8)])
def test_bags_of_any_length(mode, width, target):
    bag = torch.nn.EmbeddingBag(50, width, mode=mode, padding_idx=None if mode == "sum" else 3)
    ids, offsets = randint(50, (900,)), torch.tensor([0, 0, 1, 5, 5, 700, 731, 800, 810, 899, 900])
    fast = check(bag, ids, offsets, atol=1e-4, target=target)
    assert "scatter" not in fast.source("kernels")
    for bad in ((ids + 1, offsets), (ids, offsets.flip(0)), (ids, offsets * 2)):
        with pytest.raises(strop.InputError):
            fast(*bad)


@pytest.mark.parametrize("length", [1, 60, 400, 2 * 67, 521, 4096 * 3])
def test_transforms_of_any_length(length):
    def transforms(x, z):
        spectrum = torch.fft.rfft(x, norm="ortho")
        return spectrum, torch.fft.irfft(spectrum * 1j, length), torch.fft.ifft(z, dim=0, norm="ortho")

    check(transforms, randn(2, length), randn(length, 3, dtype=torch.complex64), dynamic=False)


@on_each_width
@pytest.mark.parametrize("length", [2, 16, 105, 96])
def test_transforms_of_outer_axes_are_butterflies(length, target):
    def transforms(x, z):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        along_rows = torch.fft.irfft(torch.fft.rfft(x, dim=1) * 2, length, dim=1)
        return spectrum, torch.fft.irfft2(spectrum * 1j, norm="ortho"), along_rows, torch.fft.ifft(z)

    z = randn(length, 5, 7, dtype=torch.complex128).permute(2, 1, 0)
    check(transforms, randn(3, length, 34), z, target=target)
    assert "contract" not in check(torch.fft.fft, z, target=target).source("kernels")


def test_one_program_transforms_every_length():
    text = "(float[2, n, 2] x) => (float[2, n, 2] y) { y = DFT<axis = 1>(x) }"
    fast = strop.compile(onnx_model(text))
    fast(normal(2, 10, 2))
    before = strop.stats().compilations
    for length in (2, 77, 1024, 1031, 2 * 1031, 30_000):
        x = normal(2, length, 2)
        expected = np.fft.fft(x @ [1, 1j])
        np.testing.assert_allclose(fast(x) @ [1, 1j], expected, atol=1e-5 * np.abs(expected).max())
    assert strop.stats().compilations == before


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_arithmetic(dtype):
    def arithmetic(a, b, x):
        return (
            (a * b + x, x - a / b, 2j * x, (a * 1e30) / (b * 1e30), a.conj() * b, a.conj().imag + 1),
            (a.abs(), a.angle(), a.exp(), b.log(), a**2, a @ b.mT, a.sum(0), torch.polar(x, x)),
            (
                torch.cat([a, x]),
                torch.where(x > 0, a, 1j),
                F.pad(a, (1, 2), value=3),
                torch.view_as_real(a) * 2,
            ),
        )

    inputs = (
        randn(5, 19, dtype=dtype),
        randn(19, 5, dtype=dtype).T.conj(),
        randn(5, 19, dtype=dtype.to_real()),
    )
    assert_close(strictly(arithmetic)(*inputs), arithmetic(*inputs), rtol=1e-4, atol=1e-5)


def test_complex_weights_are_live_and_have_gradients():
    layer, x = torch.nn.Linear(8, 5, dtype=torch.complex64), randn(3, 8, dtype=torch.complex64)
    fast = strictly(layer)
    for _ in range(2):
        assert_close(fast(x), layer(x))
        layer.weight.mul_(1j)
    with torch.enable_grad():
        got, expected = (torch.autograd.grad(f(x).real.sin().sum(), layer.weight) for f in (fast, layer))
    assert_close(got, expected)


def test_a_model_with_spectra_is_saved_unless_it_gives_them(tmp_path):
    x = randn(2, 300)

    def spectra(x):
        return torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=True)

    strop.compile(lambda x: spectra(x).abs(), (x,)).save(tmp_path / "power.strop")
    assert_close(torch.as_tensor(strop.load(tmp_path / "power.strop")(x.numpy())), spectra(x).abs())
    with pytest.raises(strop.UnsupportedError, match="complex"):
        strop.compile(spectra, (x,)).save(tmp_path / "spectra.strop")
    pairs = torch.view_as_real(spectra(x))
    for function, given in (
        (lambda x: torch.view_as_real(spectra(x)), x),
        (lambda pairs: torch.fft.ifft(torch.view_as_complex(pairs)).real, pairs.contiguous()),
    ):
        strop.compile(function, (given,)).save(tmp_path / "pairs.strop")
        assert_close(torch.as_tensor(strop.load(tmp_path / "pairs.strop")(given.numpy())), function(given))


@pytest.mark.parametrize(("length", "dynamic"), [(8, False), (400, False), (1042, False), (400, True)])
def test_terms_that_are_real_have_eagers_phase(length, dynamic):
    def phases(x):
        return torch.fft.rfft(x).angle()[:, :: length // 2], torch.fft.fft2(x).angle()[
            ::15, :: length // 2
        ].cos()

    x = randn(30, length)
    assert_close(strop.compile(phases, (x,), dynamic=dynamic, strict=True)(x), phases(x))


def test_complex_layers_frequencies_and_extremes():
    def function(x, weight, extreme):
        frequencies = torch.fft.fftfreq(7, 0.5), torch.fft.rfftfreq(8)
        negative = (-x.abs()).to(x.dtype).conj().angle()
        return (
            F.linear(x, weight, weight[:, 0]),
            x**-2,
            negative,
            extreme[:1].log(),
            extreme[1:].exp().real,
            *frequencies,
        )

    inputs = *randn(2, 5, 7, dtype=torch.complex64), torch.tensor([3e38 + 3e38j, 89 + 1.5j])
    fast = torch.compile(function, backend="strop", options={"strict": True})
    assert_close(fast(*inputs), function(*inputs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("taps", [(7, 7), (4, 4), (1, 7)])
def test_a_huge_pixel_just_beyond_a_large_filter_does_no_harm(taps):
    layer, x = torch.nn.Conv2d(32, 32, taps, bias=False).requires_grad_(False), randn(1, 32, 30, 30)
    fast = strop.compile(layer, (x,))
    for place in range(8, 20):
        y = x.clone()
        y[..., place, place] = 1e6
        assert ((fast(y) - layer(y)).abs() < 1e-5 * F.conv2d(y.abs(), layer.weight.abs())).all()


@on_each_width
@pytest.mark.parametrize(("channels", "side"), [(20, 9), (80, 45), (320, 23)])
def test_group_norm_with_channels_last(target, channels, side):
    x = randn(2, side, side, channels).permute(0, 3, 1, 2) + 5
    check(lambda x: (F.group_norm(x, 10), x.unflatten(1, (10, -1)).amax((2, 3, 4))), x, target=target)


def test_circular_padding_is_one_pass_and_pooled_lines_have_eagers_strides():
    def function(x):
        return F.pad(x, (2, 0, 1, 5), "circular"), F.max_pool1d(x[0], 2)

    x = randn(2, 5, 40, 3).permute(0, 3, 1, 2)
    assert_close(strictly(function)(x), function(x), rtol=0, atol=0, check_stride=True)
    assert len(check(lambda x: function(x)[0], x.contiguous()).explain().as_dict()["kernels"]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_resizing_and_adaptive_pooling_have_gradients_without_a_scatter(seed):
    draws, calls = random.Random(seed), []
    for mode, rank in [
        ("linear", 1),
        ("bilinear", 2),
        ("bicubic", 2),
        ("trilinear", 3),
        ("nearest", 2),
        ("nearest-exact", 1),
    ]:
        shape = [draws.choice([1, 2, 7, 19]) for _ in range(rank)]
        factors = [draws.uniform(1.01 / size, draws.choice([1.2, 9])) for size in shape]
        sizes = [draws.randint(1, 40) for _ in shape]
        how = draws.choice([{"scale_factor": factors}, {"scale_factor": 2}, {"size": sizes}])
        if [int(size * factor) for size, factor in zip(shape, factors, strict=True)] == shape:
            how = {"size": sizes}  # eager's bicubic gradient would ignore the factors, unlike its result
        how |= {} if "nearest" in mode else {"align_corners": draws.random() < 0.4}
        resize = functools.partial(F.interpolate, mode=mode, **how)
        pool = functools.partial(getattr(F, f"adaptive_avg_pool{rank}d"), output_size=sizes)
        calls += [
            (function, randn(1, 2, *shape, dtype=torch.float64).requires_grad_())
            for function in (resize, pool)
        ]
    functions, inputs = zip(*calls, strict=True)

    def all_of(*inputs):
        return [function(x) for function, x in zip(functions, inputs, strict=True)]

    weights = list(map(torch.randn_like, all_of(*inputs)))

    @torch.enable_grad()
    def gradients(function):
        return torch.autograd.grad(function(*inputs), inputs, weights)

    fast = strictly(all_of)
    assert_close(gradients(fast), gradients(all_of))
    kernels = profile_call(gradients, (fast,), {})[1].as_dict()["kernels"]
    assert kernels
    assert not any("scatter" in kernel["kind"] for kernel in kernels)


def test_regions_pass_over_pixels_that_are_no_numbers():
    def pooled(x, boxes):
        return torchvision.ops.roi_align(x, boxes[1:], 2), torchvision.ops.roi_pool(x, boxes[:1], 2)

    x, boxes = randn(1, 3, 8, 8), torch.tensor([[0.0, 0, 0, 7, 7], [0, 1, -9, 4, -5]])
    x[..., 1, 2], x[..., 4:, 4:] = torch.nan, -torch.inf
    assert_close(strop.compile(pooled, (x, boxes), strict=True)(x, boxes), pooled(x, boxes))


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_float8_is_read_rounded_and_written_exactly(name):
    dtype = getattr(torch, f"float8_{name}")
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    values = every.float().nan_to_num(0).sort()[0]
    ties = (values[1:] + values[:-1]) / 2
    x = torch.cat([values, ties, ties * 1.0001, ties * 0.9999, torch.tensor([1e9, -math.inf, math.nan])])
    wide, narrow = strictly(lambda codes, x: (codes.float(), x.to(dtype)))(every, x)
    assert narrow.dtype == dtype
    assert_close((wide, narrow.float()), (every.float(), x.to(dtype).float()), rtol=0, atol=0, equal_nan=True)


def test_float8_within_an_onnx_model():
    import ml_dtypes

    narrow = ml_dtypes.float8_e4m3fn
    body = (
        "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    )
    x, w = normal(4, 40) * 200, normal(40, 30, seed=1).astype(narrow)
    text = f"(float[4, 40] x) => (float[4, 30] y) {{ {body} }}"
    model = onnx_model(text, 21, s=np.float32(0.5), z=np.zeros((), narrow), w=w)
    rounded = (x * 2).clip(-448, 448).astype(narrow).astype(np.float32)
    np.testing.assert_allclose(
        strop.compile(model)(x), rounded @ w.astype(np.float32) / 4, rtol=1e-5, atol=1e-3
    )
    with pytest.raises(strop.UnsupportedError, match="float8e4m3fn"):
        strop.compile(onnx_model("(float[4] x) => (float8e4m3fn[4] y) { y = Cast<to = 17>(x) }", 21))


def test_flex_attention_with_buffers_groups_and_hidden_rows():
    slopes, documents = torch.rand(4), randint(3, (70,)).sort()[0]
    mask = create_block_mask(
        lambda b, h, i, j: (i > j) & (documents[i] == documents[j]), None, None, 70, 70, "cpu"
    )

    def attend(q, k, v):
        return flex_attention(
            q, k, v, lambda s, b, h, i, j: s.tanh() + slopes[h] * (j - i), mask, enable_gqa=True
        )

    inputs = randn(2, 4, 70, 16), randn(2, 2, 70, 16), randn(2, 2, 70, 16)
    assert_close(strictly(attend)(*inputs), attend(*inputs), rtol=1e-4, atol=1e-5)


def test_torchvisions_operators():
    ops = torchvision.ops

    def detect(x, weight, offsets, mask, boxes, scores):
        x = ops.deform_conv2d(x, offsets, weight, stride=(1, 2), padding=1, mask=mask)
        rois = F.pad(boxes, (1, 0))
        pooled = [
            ops.roi_align(x, rois, 3, 0.5, samples, aligned) for samples, aligned in ((-1, True), (2, False))
        ]
        return pooled, ops.roi_pool(x, rois, 2, 0.5), ops.nms(boxes, scores, 0.3)

    boxes, scores = torch.rand(40, 2, 2).cumsum(1).flatten(1) * 12, randn(40)
    boxes[3], scores[5] = boxes[3].flip(0), -math.inf
    inputs = randn(1, 4, 12, 20), randn(6, 2, 3, 3), randn(1, 36, 12, 10), randn(1, 18, 12, 10), boxes, scores
    assert_close(strictly(detect)(*inputs), detect(*inputs), rtol=1e-4, atol=1e-4)


@torch.enable_grad()
def test_quantization_aware_training_with_weight_norm():
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 4, 3))
    scales, zeros = torch.tensor([0.01, 0.02, 0.003, 0.1]), torch.tensor([0, 1, -2, 0], dtype=torch.int32)

    def step(x):
        weight = torch.fake_quantize_per_channel_affine(layer.weight, scales, zeros, 0, -128, 127)
        return F.conv1d(torch.fake_quantize_per_tensor_affine(x, 0.01, 128, 0, 255), weight).sin().sum()

    x = randn(2, 3, 9, requires_grad=True)
    leaves = [x, *layer.parametrizations.parameters()]
    got, expected = (torch.autograd.grad(f(x), leaves) for f in (strictly(step), step))
    assert_close(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (3, True)])
def test_multinomial_draws_by_the_weights(count, replacement):
    weights = torch.tensor([1.0, 0, 6, 3]).repeat(20_000, 1)
    fast = strictly(lambda w: torch.multinomial(w, count, replacement))
    draws = fast(weights)
    assert_close(draws[:, 0].bincount() / len(draws), weights[0] / 10, rtol=0.1, atol=0)
    assert (draws != 1).all()
    assert replacement or count == 1 or (draws[:, 0] != draws[:, 1]).all()
    with pytest.raises(strop.InputError):
        fast(-weights)


@on_each_width
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-7), (torch.float64, 1e-13)])
def test_trigamma_on_vectors(target, dtype, rtol):
    x = torch.cat([torch.logspace(-15, 30, 300), torch.linspace(0.5, 14, 100), -torch.arange(60) / 4 - 0.1])
    x = torch.cat([x, torch.tensor([0, math.inf, math.nan])]).to(dtype)
    got = strop.compile(lambda x: torch.polygamma(1, x), (x,), strict=True, target=target)(x)
    expected = torch.special.zeta(2, x.double()).nan_to_num(math.nan, math.inf)
    expected[-2] = 0
    assert_close(got.double(), expected, rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, ::2], lambda x: x[1:, 7:150], lambda x: x[3].expand(90, -1), lambda x: x[5:, 1::3].T],
)
def test_an_input_with_gaps_is_read_where_it_lies(view):
    def function(x):
        return x.sum(0), x * 2, x[1:]

    fast = strictly(function)
    for x in (view(randn(100, 200)), view(randn(101, 200)[1:])):
        got = fast(x)
        assert_close(got, function(x), rtol=1e-4, atol=1e-4, check_stride=True)
        assert got[2].data_ptr() == x[1:].data_ptr()
    with torch.profiler.profile() as seen:
        fast(x)
    assert not [event.name for event in seen.events() if "copy" in event.name or "clone" in event.name]


@on_each_width
@pytest.mark.parametrize("step", [2, 3, 4])
def test_rows_with_a_short_stride_are_reduced_along_themselves(target, step):
    def reductions(x):
        rows = x[:, 1::step]
        return rows.sum(1), rows.amax(1), rows.softmax(1)

    code = check(reductions, randn(37, 203), target=target).source("llvm")
    assert "gather" not in code or target == "x86-64"  # which has no masked loads for a row's end
