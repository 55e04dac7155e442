"""`precision="int16"`: blocks of 16-bit integers, with a scale each."""

import numpy as np
import pytest
import strop
import torch
from support import by_dynamo, normal, onnx_model, relative_error
from torch import nn

pytestmark = pytest.mark.usefixtures("inference")

X86 = ["x86-64", "x86-64-v3", "emulated-x86-64-v4", "native"]
LEAST, MOST = 1e-5, 6e-4
"""Float32 stays below the first, and TF32 reaches the second."""


def share_of(fast, *inputs):
    return strop.graph_for(fast, *inputs).as_dict()["precisions"].get("int16", 0)


def awkward_rows(depth):
    """By name."""
    rows = {name: torch.randn(depth) for name in ("outlier", "ignored outlier", "zero block", "nan", "inf")}
    rows["outlier"][3], rows["ignored outlier"][7] = 1e4, 1e30
    rows["zero block"][: depth - 5] = 0
    rows["nan"][-1], rows["inf"][11] = torch.nan, -torch.inf
    rows |= {f"times {scale}": torch.randn(depth) * scale for scale in (1, 0, 1e-30, 1e-15, 1e9, 1e30)}
    return rows | {"constant": torch.full((depth,), 3.0), "denormal": torch.full((depth,), 1e-40)}


def linear(depth, outputs):
    """It ignores input 7, and its first output's weights are all alike, which gives the largest sums."""
    layer = nn.Linear(depth, outputs, bias=False)
    layer.weight[0], layer.weight[:, 7] = 0.5, 0
    return layer


@pytest.mark.parametrize("target", X86)
@pytest.mark.parametrize("depth", [256, 777])
def test_each_row_is_as_close_as_tf32_whatever_the_others_hold(target, depth):
    layer, rows = linear(depth, 200), awkward_rows(depth)
    x = torch.stack(list(rows.values())).repeat(4, 1)
    fast = strop.compile(layer, (x,), precision="int16", target=target)
    got, expected = fast(x).double(), x.double() @ layer.weight.double().T
    assert share_of(fast, x) == 1
    for name, own, exact in zip(rows, got, expected, strict=False):
        if name in ("nan", "inf"):
            torch.testing.assert_close(own.isfinite(), exact.isfinite())
        else:
            assert (own - exact).norm() <= MOST * exact.norm() + 1e-37, name
    usual = list(rows).index("times 1")
    assert relative_error(got[usual, 1:], expected[usual, 1:]) > LEAST
    assert got[list(rows).index("inf"), 0] == -torch.inf
    assert torch.equal(fast(x[usual].expand_as(x))[0].double(), got[usual])


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_weights_of_any_size_keep_their_precision(scale):
    layer, x = linear(300, 200), torch.randn(50, 300)
    layer.weight.mul_(scale)
    got = strop.compile(layer, (x,), precision="int16")(x).double()
    assert relative_error(got / scale, x.double() @ layer.weight.double().T / scale) < MOST


@pytest.mark.parametrize("target", [X86[0], X86[-1]])
@pytest.mark.parametrize(
    ("shape", "algorithm"),
    [
        ({"kernel_size": 3, "padding": 1}, "winograd"),
        ({"kernel_size": 3, "padding": 1, "stride": 2}, "direct"),
        ({"kernel_size": (1, 5), "padding": (0, 4), "dilation": 2}, "direct"),
        ({"kernel_size": 1}, "direct"),
    ],
)
def test_a_convolution_keeps_a_nan_and_zeros_to_their_windows(target, shape, algorithm):
    layer, x = nn.Conv2d(136, 128, bias=False, **shape), torch.randn(2, 136, 20, 21)
    x = x.contiguous(memory_format=torch.channels_last)
    fast = strop.compile(layer, (x,), precision="int16", target=target)
    assert (share_of(fast, x), algorithm in fast.explain()) == (1, True)
    assert LEAST < relative_error(fast(x), layer(x)) < MOST
    x[0, 5, 8, 8], x[0, 9, 16, 2], x[1, :, 3:14, 4:18] = torch.nan, torch.inf, 0
    got, expected = fast(x), layer.double()(x.double())
    assert torch.equal(got.isfinite(), expected.isfinite())
    assert (got[expected == 0] == 0).all()
    assert relative_error(got[got.isfinite()].double(), expected[got.isfinite()]) < MOST


@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize(("weights", "data"), [(0, 1e5), (1e-5, 1e5), (1e5, 1e-5), (1e5, 0)])
def test_a_channel_whose_data_and_weights_differ_in_size_harms_no_other(side, weights, data):
    layer, x = nn.Conv2d(64, 64, side, bias=False), torch.randn(1, 28, 28, 64).permute(0, 3, 1, 2)
    layer.weight[:, 3] *= weights
    x[:, 3] *= data
    assert LEAST < relative_error(strop.compile(layer, (x,), precision="int16")(x), layer(x)) < MOST


@pytest.mark.parametrize("precision", ["int16", "int8-weights"])
@pytest.mark.parametrize("rows", [1, 33])
def test_huge_values_that_cancel_are_found_beside_outputs_that_are_zero(precision, rows):
    layer, x = nn.Linear(256, 200, bias=False), torch.randn(rows, 256)
    layer.weight[:, 3], layer.weight[-100:], x[:, 3:5] = -layer.weight[:, 4], 0, 3e4
    assert relative_error(strop.compile(layer, (x,), precision=precision, threads=1)(x), layer(x)) < 0.02


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_takes_any_scores(is_causal):
    def attend(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    q, k, v = torch.randn(3, 1, 4, 300, 72)
    fast = strop.compile(attend, (q, k, v), precision="int16")
    assert share_of(fast, q, k, v) > 0
    assert LEAST < relative_error(fast(q, k, v), attend(q, k, v)) < MOST
    assert relative_error(fast(q, k + 300, v), attend(q, k, v)) < MOST
    q[0, 0, 3], q[0, 1, 9, 0], k[0, 2, 50], q[0, 3], k[0, 3] = (
        1e-25,
        torch.nan,
        1e-25,
        q[0, 3] * 1e20,
        k[0, 3] / 1e20,
    )
    expected = attend(q, k, v)
    expected[0, 1, 9] = torch.nan  # which PyTorch's fused kernel may lose
    torch.testing.assert_close(fast(q, k, v), expected, atol=2e-3, rtol=0, equal_nan=True)


@pytest.mark.parametrize("precision", ["int16", "int8-weights"])
@pytest.mark.parametrize("width", [16, 24, 64])
def test_a_block_may_span_heads(precision, width):
    layer, x = nn.Linear(12 * width, 200), torch.randn(12, 50, width)
    layer.weight.copy_(torch.randint(-127, 128, layer.weight.shape).index_fill(1, torch.tensor(0), 127) / 128)

    def project(x):
        return layer(x.transpose(0, 1).flatten(1))

    assert (
        LEAST / 10 < relative_error(strop.compile(project, (x,), precision=precision)(x), project(x)) < MOST
    )


def test_a_pipeline_counts_each_layer_under_its_own_precision():
    model = nn.Sequential(nn.Conv2d(16, 384, 1), nn.ReLU(), nn.Conv2d(384, 64, 1))
    x = torch.randn(1, 112, 112, 16).permute(0, 3, 1, 2)
    fast = strop.compile(model, (x,), precision="int16", target="emulated-cascadelake", threads=1)
    assert any(k["kind"].count("contract") == 2 for k in fast.explain().as_dict()["kernels"])
    assert share_of(fast, x) == pytest.approx(64 / (16 + 64))


def test_tuning_keeps_the_error():
    layer, x = nn.TransformerEncoderLayer(128, 2, 128, batch_first=True).eval(), torch.randn(1, 130, 128)
    fast = strop.compile(layer, (x,), precision="int16", tune=strop.Tuning(num_trials=60))
    assert relative_error(fast(x), layer(x)) < MOST
    assert any(kernel["tuned"] for kernel in fast.explain().as_dict()["kernels"])


@pytest.mark.filterwarnings("ignore:.*takes more instructions", "ignore:.*bf16")
@pytest.mark.parametrize("precision", ["int16", "bf16"])
def test_tuning_does_not_take_other_roundings_for_wrong_answers(precision, capfd):
    layers = [layer for _ in range(8) for layer in (nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.ReLU())]
    x = torch.randn(1, 64, 20, 20)
    strop.compile(nn.Sequential(*layers), (x,), precision=precision, tune=strop.Tuning(num_trials=40))
    report = capfd.readouterr().err
    assert "40 candidates" in report
    assert "wrong answer" not in report


def test_a_recurrent_layer_halves_its_weights():
    model, x = nn.LSTM(300, 512).eval(), torch.randn(12, 1, 300)
    plain, fast = (strop.compile(model, (x,), precision=name) for name in ("fp32", "int16"))
    assert LEAST < relative_error(fast(x)[0], model(x)[0]) < MOST
    assert share_of(fast, x) == 1
    assert fast.explain().as_dict()["weight_bytes"] < 0.55 * plain.explain().as_dict()["weight_bytes"]


def test_every_way_in_takes_any_number_of_rows(tmp_path):
    layer = nn.Linear(512, 384, bias=False)
    file = onnx_model(
        "(float[n, 512] x) => (float[n, 384] y) { y = MatMul(x, w) }", w=layer.weight.T.numpy().copy()
    )
    example = (torch.randn(40, 512),)
    exported = strop.compile(layer, example, precision="int16", dynamic=True)
    exported.save(tmp_path / "model.strop")
    session = strop.onnx.InferenceSession(file.SerializeToString(), precision="int16")
    live = by_dynamo(layer, example, precision="int16")
    ways = (
        exported,
        strop.load(tmp_path / "model.strop"),
        live,
        lambda x: session.run(None, {"x": x.numpy()})[0],
    )
    for x in (torch.from_numpy(normal(rows, 512)) for rows in (1, 2, 131)):
        for way in ways:
            assert LEAST < relative_error(np.asarray(way(x)), layer(x).numpy()) < MOST
    layer.weight.mul_(-3)
    assert relative_error(live(x), layer(x)) < MOST


def test_what_would_not_gain_stays_float32():
    layer, x = nn.Linear(16, 300), torch.randn(40, 16)
    assert relative_error(strop.compile(layer, (x,), precision="int16")(x), layer(x)) < 1e-6
    layer, x = nn.Linear(300, 300), torch.randn(40, 300)
    with pytest.warns(strop.StropWarning, match="all layers stay float32"):
        fast = strop.compile(layer, (x,), precision="int16", target="emulated-aarch64")
    assert relative_error(fast(x), layer(x)) < 1e-6
