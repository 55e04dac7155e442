"""`precision="auto"`: the fastest arithmetic for each layer, within a tolerance."""

import numpy as np
import onnx
import pytest
import strop
import torch
from support import normal, onnx_model, relative_error, run_python
from torch import nn

pytestmark = pytest.mark.usefixtures("inference")

WIDTH = 256


def stack(count=4):
    return nn.Sequential(*(x for _ in range(count) for x in (nn.Linear(WIDTH, WIDTH), nn.GELU()))).eval()


def batches(count, rows=96):
    return [torch.randn(rows, WIDTH) for _ in range(count)]


def forms_in(fast):
    return {each["layer"]: each["form"] for each in fast.explain().as_dict()["calibration"]["layers"]}


@pytest.mark.parametrize("target", ["emulated-cascadelake", "x86-64-v3"])
def test_the_tolerance_holds_on_new_inputs_and_buys_narrower_types(target):
    model, seen, new = stack(), batches(6), batches(8)
    shares = {}
    for tolerance in (1e-6, None, 0.05):
        fast = strop.compile(
            model, seen[0], precision="auto", tolerance=tolerance, calibration=seen, target=target
        )
        facts, errors = fast.explain().as_dict(), [relative_error(fast(x), model(x)) for x in new]
        assert max(errors) < (tolerance or 1e-3) == facts["calibration"]["tolerance"]
        assert facts["calibration"]["error"] == pytest.approx(max(errors), rel=0.2, abs=1e-6)
        assert facts["calibration"]["held_out"] == 2
        shares[tolerance] = facts["precisions"]
    assert shares == {1e-6: {}, None: {"int16": 1}, 0.05: {"int8": 1}}
    assert ("vpmaddubsw" in fast.source("kernels")) == (target == "x86-64-v3")


def test_a_fragile_layer_gets_more_bits_than_its_neighbours():
    weights = {name: normal(WIDTH, WIDTH, seed=i) / 16 for i, name in enumerate("uvw")}
    weights["v"][0] = 0
    text = f"""(float[96, {WIDTH}] x) => (float[96, {WIDTH}] y) {{
        [first] a = MatMul(x, u) b = Add(a, spike) [fragile] c = MatMul(b, v) [last] y = MatMul(c, w)
    }}"""
    model = onnx_model(text, spike=np.eye(1, WIDTH, dtype=np.float32) * 300, **weights)
    x = normal(96, WIDTH, seed=7)
    fast = strop.compile(model, (x,), precision="auto", tolerance=0.04, target="emulated-cascadelake")
    assert forms_in(fast) == {"first": "dynamic range", "fragile": "int16", "last": "dynamic range"}
    assert "2 in int8 with a dynamic range, 1 in int16" in fast.explain()
    with pytest.raises(ValueError, match="needs real inputs"):
        strop.compile(model, precision="auto")


def test_one_row_with_an_outlier_gets_narrow_weights():
    model, x = nn.Linear(2048, 4096), torch.randn(1, 2048)
    model.weight[:, 0], x[0, 0] = 0, 500
    fast = strop.compile(model, (x,), precision="auto", tolerance=0.3)
    assert set(forms_in(fast).values()) < {"int8-weights", "int4-weights"}


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
def test_the_error_is_that_of_the_whole_model():
    """What is left to PyTorch magnifies the first region's error a thousand times."""
    first, second = stack(1), stack(1)

    def model(x):
        return second(torch.sin(first(x) * 1000))

    seen, x = batches(3), batches(1)[0]
    fast = strop.compile(
        model, (x,), precision="auto", tolerance=0.01, calibration=seen, disallowed_ops=["aten::sin"]
    )
    assert 1e-5 < relative_error(fast(x), model(x)) < 0.01


def test_a_range_that_unseen_calls_outgrow_is_not_taken():
    model, seen = nn.Conv2d(64, 128, 3, stride=2), [torch.randn(1, 64, 30, 30) for _ in range(6)]
    options = {"precision": "auto", "tolerance": 0.05, "target": "emulated-cascadelake"}
    assert list(forms_in(strop.compile(model, seen[0], calibration=seen, **options)).values()) == [
        "fixed range"
    ]
    seen[-1] *= 10
    for calibration in (seen, None):
        fast = strop.compile(model, seen[0], calibration=calibration, **options)
        assert relative_error(fast(seen[-1]), model(seen[-1])) < 0.05


def test_errors_that_vary_from_call_to_call_get_a_wider_margin():
    """The layer's result is the output's only error, and the last call has three times as much of it."""
    layer, alike = nn.Linear(WIDTH, WIDTH, bias=False), batches(6)

    def calibrated(seen, tolerance):
        fast = strop.compile(
            lambda x: layer(x) + 20, seen[0], precision="auto", tolerance=tolerance, calibration=seen
        )
        return fast.explain().as_dict()["calibration"]["error"]

    varied = [*alike[:-1], alike[-1] * 3]
    worst_of_alike, worst_of_varied = calibrated(alike, 2e-5), calibrated(varied, 7e-5)
    assert calibrated(alike, 2.2 * worst_of_alike) == worst_of_alike > 0
    assert calibrated(varied, 2.2 * worst_of_varied) == 0 < worst_of_varied


def test_examples_that_tell_nothing_lower_nothing():
    model, (x,) = nn.Linear(WIDTH, WIDTH), batches(1)
    fast = strop.compile(model, (x * 0,), precision="auto")
    assert relative_error(fast(x), model(x)) < 1e-6


@pytest.mark.parametrize(("tolerance", "form"), [(1e-4, "float32"), (1e-3, "int16")])
def test_a_few_integers_that_agree_do_not_excuse_a_coarse_form(tolerance, form):
    first, second, (x,) = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), batches(1)
    fast = strop.compile(
        lambda x: (first(x), second(x).argmax(), "text"), (x,), precision="auto", tolerance=tolerance
    )
    assert set(forms_in(fast).values()) == {form}


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
def test_a_changed_custom_operator_is_calibrated_again():
    layer, (x,), frequency = nn.Linear(WIDTH, WIDTH), batches(1), [1]

    @torch.library.custom_op("calibrated::wave", mutates_args=())
    def wave(x: torch.Tensor) -> torch.Tensor:
        return torch.sin(x * frequency[0])

    wave.register_fake(torch.empty_like)
    for frequency[0] in (1, 300):
        assert (
            relative_error(strop.compile(lambda x: wave(layer(x)), (x,), precision="auto")(x), wave(layer(x)))
            < 1e-3
        )


def test_swapped_branches_are_calibrated_again():
    x, w = normal(96, WIDTH), normal(WIDTH, WIDTH, seed=1) / 16
    for first, second in ("xa", "ax"):
        text = f"""(float[96, {WIDTH}] x, bool p) => (float[96, {WIDTH}] y) {{
            a = MatMul(x, w)
            u = If<then_branch = yes () => (float[96, ?] b) {{ b = Identity({first}) n = NonZero(x) }},
                   else_branch = no () => (float[96, ?] c) {{ c = Identity({second}) m = NonZero(x) }}>(p)
            v = Mul(u, k) y = Sin(v)
        }}"""
        model, inputs = onnx_model(text, w=w, k=np.float32(300)), (x, np.array(True))
        assert (
            relative_error(
                strop.compile(model, inputs, precision="auto")(*inputs), strop.compile(model)(*inputs)
            )
            < 1e-3
        )


def test_a_new_process_finds_the_calibration_unless_the_weights_differ(tmp_path):
    def save(scale):
        text = f"(float[96, {WIDTH}] x) => (float[96, {WIDTH}] y) {{ y = MatMul(x, w) }}"
        onnx.save(onnx_model(text, w=normal(WIDTH, WIDTH) * scale), tmp_path / "model.onnx")

    code = f"""
        import sys, numpy, strop
        x = numpy.random.default_rng(0).normal(size=(96, {WIDTH})).astype("f")
        print(strop.compile(sys.argv[1], (x,), precision="auto").explain().as_dict()["calibration"])
    """
    folder, printed, files = tmp_path / "cache/calibrations", [], []
    for scale in (1, 1, 3):
        save(scale)
        printed.append(run_python(code, tmp_path / "model.onnx"))
        files.append({path.stat().st_ino for path in folder.iterdir()})
    assert (printed[0], files[0], len(files[2])) == (printed[1], files[1], 2)


def test_a_pytorch_model_is_calibrated_once_and_tuning_measures_its_times():
    model, (x,) = stack(1), batches(1)

    def compilations(**options):
        before = strop.stats().compilations
        fast = strop.compile(model, (x,), precision="auto", **options)
        assert relative_error(fast(x), model(x)) < 1e-3
        return strop.stats().compilations - before

    tuning = strop.Tuning(num_trials=1)
    assert compilations() > compilations() == 1
    assert compilations(tune=tuning) > compilations(tune=tuning)
    model[0].weight[5, 5] += 1
    assert compilations() > 1


def test_auto_needs_the_whole_model_on_a_processor():
    with pytest.raises(ValueError, match=r"use strop\.compile"):
        strop.enable(precision="auto")
    with pytest.raises(ValueError, match="is for processors"):
        strop.compile(stack(1), batches(1)[0], precision="auto", target="opencl")
