"""The options `precision` and `calibration`, and PyTorch models that arrive in narrow types."""

import itertools
import warnings

import numpy as np
import onnx
import pytest
import strop
import torch
from support import by_dynamo, by_strop, either_way, every_target, normal, onnx_model, relative_error
from torch import nn

pytestmark = pytest.mark.usefixtures("inference")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
        self.second = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.SiLU(), nn.Conv2d(32, 32, 3, padding=1)
        )
        self.last = nn.Linear(32, 10)

    def forward(self, x):
        x = self.first(x)
        return self.last((x + self.second(x)).mean((2, 3)))


def perceptron():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 7)).eval()


def shares(fast, *inputs):
    return strop.graph_for(fast, *inputs).as_dict()["precisions"]


def images(count):
    return [(torch.randn(2, 3, 10, 10),) for _ in range(count)]


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize(
    ("precision", "least", "most", "shown"),
    [
        ("bf16", 5e-4, 1e-2, "bf16"),
        ("fp16", 5e-5, 1e-3, "16-bit weights"),
        ("int8", 2e-3, 3e-2, "int8"),
        ("int8-weights", 1e-3, 1e-2, "8-bit weights"),
        ("int4-weights", 2e-2, 1.5e-1, "4-bit weights"),
    ],
)
def test_a_precision_costs_what_its_rounding_does(precision, least, most, shown):
    model, x = perceptron(), torch.randn(9, 64)
    graph = strop.to_graph(model, (x,), dynamic=True)
    for target in every_target():
        fast = strop.compile(graph, precision=precision, target=target)
        assert least < relative_error(fast(x), model(x)) < most
        assert relative_error(fast(x[:1]), fast(x)[:1]) < most / 10
    assert shares(fast, x) == {shown: 1}


@pytest.mark.parametrize(
    "options",
    [{"precision": "int4-weights"}, {"precision": "int8"}, {"precision": "int8", "calibration": True}],
)
def test_a_vocabulary_survives_a_huge_input_whose_weights_hardly_differ(options):
    layer, x = nn.Linear(64, 8192, bias=False), torch.randn(5, 64)
    layer.weight[:, 3], x[:, 3] = 0.05 + layer.weight[:, 3] / 1000, 1000
    fast = strop.compile(layer, (x,), **options | ({"calibration": [x]} if "calibration" in options else {}))
    assert 1e-3 < relative_error(fast(x).log_softmax(1) + 9, layer(x).log_softmax(1) + 9) < 0.1


def test_nothing_is_lowered_unless_asked():
    model, x = perceptron(), torch.randn(9, 64)
    for options in ({}, {"precision": "fp32"}):
        fast = strop.compile(model, (x,), target="emulated-znver4", **options)
        assert relative_error(fast(x), model(x)) < 1e-6
        assert shares(fast, x) == {}


def test_a_precision_that_brings_no_instructions_works_and_says_so():
    model, x = perceptron(), torch.randn(9, 64)
    with pytest.warns(strop.StropWarning, match="no bf16 multiplication for x86-64:"):
        fast = strop.compile(model, (x,), precision="bf16", target="x86-64")
    assert relative_error(fast(x), model(x)) < 1e-2
    assert "100.0% with 16-bit weights" in fast.explain()
    with warnings.catch_warnings(action="error", category=strop.StropWarning):
        strop.compile(model, (x,), precision="bf16", target="emulated-znver4")


def test_a_slow_instruction_for_bfloat16_is_not_used():
    model, x = perceptron(), torch.randn(9, 64)
    with pytest.warns(strop.StropWarning, match="more slowly than float32"):
        fast = strop.compile(model, (x,), precision="bf16", target="emulated-sapphirerapids")
    assert shares(fast, x) == {"16-bit weights": 1}


def test_quantized_weights_stay_live():
    model, x = perceptron(), torch.randn(9, 64)
    fast = by_dynamo(model, (x,), precision="int8-weights")
    model[2].weight.mul_(-3)
    assert relative_error(fast(x), model(x)) < 1e-2


@either_way
@pytest.mark.parametrize("way", ["converted", "autocast"])
def test_a_bfloat16_model_multiplies_in_bfloat16(compile_, way):
    model, (x,) = Residual().eval(), images(1)[0]
    if way == "converted":
        model, x = model.bfloat16(), x.bfloat16()
    with torch.autocast("cpu", enabled=way == "autocast"):
        fast = compile_(model, (x,), target="emulated-znver4", strict=True)
        assert fast(x).dtype == torch.bfloat16
        assert relative_error(fast(x).float(), model(x).float()) < 1e-2
        assert shares(fast, x)["bf16"] > 0.95  # all but the depthwise filter


@pytest.mark.parametrize("target", every_target())
def test_calibration_quantizes_convolutions_and_reports_its_error(target):
    model, batches = Residual().eval(), images(4)
    fast = strop.compile(model, batches[0], precision="int8", calibration=iter(batches), target=target)
    facts = fast.explain().as_dict()
    error = relative_error([fast(*x) for x in batches], [model(*x) for x in batches])
    assert facts["precisions"] == {"int8": 1}
    assert 1e-4 < error < 0.05
    assert facts["calibration"]["error"] == pytest.approx(error, rel=0.02)
    assert len(facts["calibration"]["layers"]) == 4


def with_a_fragile_layer():
    """The middle layer's input has one huge feature, which its weights ignore."""
    weights = {name: normal(32, 32, seed=i) / 6 for i, name in enumerate(("u", "v", "w"))}
    weights["v"][0] = 0
    text = """(float[rows, 32] x) => (float[rows, 32] y) {
        [first] a = MatMul(x, u) b = Add(a, spike) [fragile] c = MatMul(b, v) [last] y = MatMul(c, w)
    }"""
    return onnx_model(text, spike=np.eye(1, 32, dtype=np.float32) * 1000, **weights)


def test_calibration_leaves_just_the_sensitive_layers_in_float():
    model, batches = with_a_fragile_layer(), [normal(8 + i, 32, seed=i) for i in range(4)]
    exact = strop.compile(model)

    def outcome(**options):
        fast = strop.compile(model, precision="int8", calibration=batches, **options)
        layers = fast.explain().as_dict()["calibration"]["layers"]
        left = [layer["layer"] for layer in layers if layer["form"] == "float32"]
        return left, relative_error(fast(batches[0]), exact(batches[0])), str(fast.explain())

    left, error, text = outcome()
    assert (left, error < 0.05) == (["fragile"], True)
    assert "Multiply-adds: 66.7% in int8" in text
    assert "1 left in float32" in text
    assert outcome(tolerance=np.inf)[1] > 0.5
    assert outcome(tolerance=0)[:2] == (["first", "fragile", "last"], 0)


def test_calibration_reaches_layers_within_loops_and_branches():
    text = """(float[rows, 32] x, bool on) => (float[rows, 32] y) {
        y = If<then_branch = yes () => (float[rows, 32] a) { a = MatMul(x, u) },
               else_branch = no () => (float[rows, 32] b) { b = MatMul(x, v) }>(on)
    }"""
    x, u, v = normal(5, 32), normal(32, 32, seed=1), normal(32, 32, seed=2)
    fast = strop.compile(onnx_model(text, u=u, v=v), precision="int8", calibration=[(x, np.array(True))])
    assert 1e-3 < relative_error(fast(x, np.array(True)), x @ u) < 0.05
    assert relative_error(fast(x, np.array(False)), x @ v) < 1e-6  # no call has shown its range

    model, steps = nn.LSTM(16, 16).eval(), torch.randn(6, 2, 16)
    fast = strop.compile(model, (steps,), precision="int8", calibration=[(steps,)])
    assert 1e-4 < relative_error(fast(steps)[0], model(steps)[0]) < 0.05


@pytest.mark.parametrize("is_onnx", [True, False])
@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "calibration data is empty"),
        ([normal(4, 32), np.full((4, 32), np.nan, np.float32)], "batch 1: input 0 holds NaN"),
        ([normal(4, 32), normal(4, 31)], r"batch 1: .*\[4, 31\]"),
        ([(normal(4, 32), normal(4, 32))], "batch 0: the model takes 1 input"),
        ([normal(4, 32).astype(np.float64)], "batch 0: .*float64"),
        ([np.full((4, 32), np.inf, np.float32)], "gets NaN or infinity"),
        (itertools.repeat(normal(4, 32)), "more than 1024 batches"),
    ],
)
def test_bad_calibration_data_is_named(is_onnx, batches, message):
    model = with_a_fragile_layer() if is_onnx else nn.Linear(32, 8)
    with pytest.raises(strop.InputError, match=message):
        strop.compile(model, (normal(4, 32),), precision="int8", calibration=batches)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "one of fp32, int16"),
        ({"calibration": [normal(4, 32)]}, "for precision='int8'"),
        ({"precision": "int8", "calibration": normal(4, 32)}, "an iterable of batches"),
        ({"precision": "int8", "tolerance": 0.1}, "pass 'calibration' too"),
        ({"precision": "int8", "calibration": [], "tolerance": np.nan}, "a relative error"),
        ({"precision": "int8", "verify": True}, "expects PyTorch's results"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        strop.compile(with_a_fragile_layer(), **options)


def test_calibration_needs_the_whole_model():
    with pytest.raises(ValueError, match=r"use strop\.compile"):
        strop.enable(precision="int8", calibration=images(1))


def test_the_command_line_calibrates_and_tunes(tmp_path, strop_json):
    onnx.save(with_a_fragile_layer(), tmp_path / "model.onnx")
    files = [tmp_path / f"{i}.npy" for i in range(2)]
    for i, file in enumerate(files):
        np.save(file, normal(64, 32, seed=i))
    words = [tmp_path / "model.onnx", "--precision", "int8", "--calibration", *files]
    words += ["--tolerance", 100]
    tuned = strop_json("tune", *words, "--num-trials", 24)
    assert tuned["candidates"] > 0
    assert not tuned["failures"]
    kernels = strop_json("explain", *words)["kernels"]
    assert any(kernel["tuned"] and kernel["precision"] == "int8" for kernel in kernels)


@either_way
@pytest.mark.filterwarnings("ignore")  # torchao's deprecations
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pytorchs_export_flow_runs_in_integers(compile_, is_dynamic):
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    model, inputs = (perceptron(), (torch.randn(9, 64),)) if is_dynamic else (Residual().eval(), images(1)[0])
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    observed = quantize_pt2e.prepare_pt2e(
        torch.export.export(model, inputs).module(), x86.X86InductorQuantizer().set_global(config)
    )
    observed(*inputs)
    quantized = quantize_pt2e.convert_pt2e(observed)
    fast = compile_(quantized, inputs, strict=True)
    assert relative_error(fast(*inputs), quantized(*inputs)) < 3e-3  # a tie may round the other way
    assert shares(fast, *inputs)["int8"] > 0.99


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shown", ["8-bit weights", "4-bit weights", "int8"])
def test_torchaos_tensors_stay_narrow(shown):
    from torchao import quantization

    configs = {
        "8-bit weights": quantization.Int8WeightOnlyConfig(),
        "4-bit weights": quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
        "int8": quantization.Int8DynamicActivationInt8WeightConfig(),
    }
    model, x = perceptron(), torch.randn(9, 64)
    quantization.quantize_(model, configs[shown])
    fast = by_strop(model, (x,), strict=True)
    assert relative_error(fast(x), model(x)) < 3e-3
    assert shares(fast, x) == {shown: 1}


@pytest.mark.filterwarnings("ignore")  # PyTorch's deprecations
@pytest.mark.parametrize(
    "config", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "float16_dynamic_qconfig"]
)
def test_dynamically_quantized_linear_layers_may_have_any_width(config):
    model = nn.Sequential(nn.Linear(13, 1), nn.Linear(1, 67, bias=False), nn.Linear(67, 5))
    quantized = torch.ao.quantization.quantize_dynamic(
        model, {nn.Linear: getattr(torch.ao.quantization, config)}
    )
    x, before = torch.randn(2, 9, 13), repr(quantized)
    fast = by_strop(quantized, (x,), strict=True)
    assert relative_error(fast(x), quantized(x)) < 3e-3
    assert max(shares(fast, x).values()) > 0.8
    assert repr(quantized) == before


def test_only_layers_see_their_data_rounded():
    table, layer, convolution = nn.Embedding(1024, 4), nn.Linear(16, 4), nn.Conv1d(17, 4, 1)

    def model(x):
        t = x + 1000
        return table(t[:, 16].long()), t.softmax(1), layer(t[:, :16]), convolution(t[..., None])

    x = torch.arange(17.0).repeat(8, 1) + torch.arange(8.0)[:, None]
    fast = strop.compile(model, (x,), precision="bf16", target="emulated-znver4")
    torch.testing.assert_close(fast(x)[:2], model(x)[:2])


def test_namesakes_in_two_branches_have_their_own_ranges():
    text = """(float[rows, 32] x, bool on) => (float[rows, 32] y) {
        y = If<then_branch = yes () => (float[rows, 32] a) { a = MatMul(x, w) },
               else_branch = no () => (float[rows, 32] b) { b = MatMul(x, w) }>(on)
    }"""
    w, batches = normal(32, 32), [(normal(5, 32) * 100, np.array(True)), (normal(5, 32), np.array(False))]
    fast = strop.compile(onnx_model(text, w=w), precision="int8", calibration=batches)
    for x, on in batches:
        assert 1e-3 < relative_error(fast(x, on), x @ w) < 0.05


def test_calibration_sees_each_filling_of_a_nested_buffer_and_only_what_a_layer_reads():
    layer, buffer = nn.Linear(32, 8), torch.empty(4, 33)
    large = torch.randn(4, 33).index_fill(1, torch.tensor(32), -torch.inf) * 100

    def loader():
        for x in (large, large / 100):
            yield ([buffer.copy_(x)],)

    fast = strop.compile(lambda xs: layer(xs[0][:, :32]), ([large],), precision="int8", calibration=loader())
    assert 1e-3 < relative_error(fast([large]), layer(large[:, :32])) < 0.05


def test_zeros_alone_give_no_fixed_range():
    model, x = nn.Conv2d(3, 8, 3), images(1)[0][0]
    fast = strop.compile(model, (x,), precision="int8", calibration=[x * 0])
    assert relative_error(fast(x), model(x)) < 1e-5


@pytest.mark.parametrize("precision", ["int8", "int8-weights", "int4-weights"])
def test_an_infinity_reaches_its_own_row_alone(precision):
    layer, x = nn.Linear(64, 8), torch.randn(3, 64)
    x[1, 5] = torch.inf
    assert strop.compile(layer, (x,), precision=precision)(x).isfinite().sum(1).tolist() == [8, 0, 8]


def test_integers_without_a_scale_are_not_taken_for_quantized_weights():
    text = "(float[2, 64] x) => (float[2, 64] y) { real = Cast<to = 1>(w) y = MatMul(x, real) }"
    x = normal(2, 64)
    x[:, 0] = 1e6
    np.testing.assert_array_equal(strop.compile(onnx_model(text, w=np.eye(64, dtype=np.uint8)))(x), x)
