"""CUDA: its kernels under the real NVRTC, and its host side on a stand-in, or with `--gpu` on a device."""

import itertools
import os
import re
from pathlib import Path

import jit
import numpy as np
import pytest
import strop
import torch
from stand_in import DEVICE, HAS_GPU, on_a_device, state
from strop._cli.inputs import InputRequest
from strop._cli.main import main
from strop._cli.models import compile_model, load_model
from strop._gpu_check import verify_outputs
from strop._torch import cuda
from strop._torch.cells import CELLS
from suite import TITLES
from support import (
    assert_a_step_trains_as_eager,
    dense_layer,
    encoder,
    in_own_process,
    normal,
    relative_error,
)

QUICK = [("resnet18", 90, "fp16"), ("lstm", 80, "fp32")]


@pytest.mark.parametrize(
    ("name", "architecture", "precision"),
    [
        case if case in QUICK else pytest.param(*case, marks=pytest.mark.soak)
        for case in itertools.product(TITLES, [80, 90], ["fp32", "fp16"])
    ],
)
def test_the_suite_compiles_with_hardly_any_spills(name, architecture, precision):
    options = {"target": f"cuda:sm_{architecture}", "precision": precision, "strict": True}
    fast = compile_model(load_model(name, InputRequest()), options)
    ptx = fast.source("asm")
    # The largest tiles, which the fit to an H100 favours, may spill up to 8 of their 255 registers.
    assert max(map(int, re.findall(r"(\d+) bytes spill", ptx))) <= 32
    tiled = [line for line in fast.source("kernels").splitlines() if " in tiles of " in line]
    assert tiled
    assert all("with tensor cores" in line for line in tiled)
    assert ("f32.f16.f16.f32" in ptx) == (precision == "fp16")


@on_a_device
def test_cuda_tensors_select_the_target():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32).eval().to(DEVICE)
    fast = torch.compile(layer, backend="strop", dynamic=True, options={"strict": True})
    with torch.no_grad():
        for length in (5, 12):
            x = torch.randn(2, length, 16, device=DEVICE)
            torch.testing.assert_close(fast(x), layer(x), rtol=1e-4, atol=1e-4)
        whole = strop.compile(layer, (x,), strict=True)
        torch.testing.assert_close(whole(x), layer(x), rtol=1e-4, atol=1e-4)
        assert "__global__" in whole.source("cuda")
        if not HAS_GPU:
            waits, runs = state().waits, state().launches + state().graph_launches
            whole(x)
            assert (state().waits, state().launches + state().graph_launches > runs) == (waits, True)


@on_a_device
def test_a_training_step():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_a_step_trains_as_eager(DEVICE)


@on_a_device
def test_verify_is_on_and_allows_for_sums_that_cancel():
    def residue(x):
        return (x - x.mean(1, keepdim=True)).sum(1)

    x = torch.randn(8, 1000, device=DEVICE)
    assert torch.compile(residue, backend="strop")(x).abs().max() < 1e-3

    @torch.library.custom_op("test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    strop.define(twice)(lambda x: x * 3)
    with pytest.raises(strop.Error, match=r"verify: test\.twice"):
        torch.compile(lambda x: twice(x) + 1, backend="strop")(x)
    with pytest.raises(strop.InputError, match="ask for target 'cuda:sm_75'"):
        strop.compile(residue, (x,), target="cuda:sm_75")


@on_a_device
def test_split_products_are_as_exact_as_float32_and_keep_infinities():
    torch.manual_seed(0)
    a, b = torch.rand(32, 1024, device=DEVICE), torch.rand(1024, 32, device=DEVICE)
    fast = strop.compile(torch.matmul, (a, b))
    assert "tf32" in fast.source("cuda")
    assert "tf32" not in strop.compile(torch.matmul, (a, b), opt_level=2).source("cuda")
    torch.testing.assert_close(fast(a, b).double(), a.double() @ b.double(), rtol=1e-6, atol=0)
    a, b = (a * 100).round(), (b * 100).round() + 1
    a[0, 0], a[1, 1], a[2, 2] = torch.inf, -torch.inf, torch.nan
    torch.testing.assert_close(fast(a, b), a @ b, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_decompositions_of_cells_agree_with_the_modules(kind):
    cell = (torch.nn.LSTMCell if kind == "lstm" else torch.nn.GRUCell)(3, 4).double()
    x, h, c = (torch.randn(2, size, dtype=torch.double, requires_grad=True) for size in (3, 4, 4))
    expected = cell(x, (h, c)) if kind == "lstm" else (cell(x, h),)
    forward, backward = (function for name, function in CELLS.items() if kind in name)
    gates = x @ cell.weight_ih.T, h @ cell.weight_hh.T
    *got, workspace = forward(*gates, c if kind == "lstm" else h, cell.bias_ih, cell.bias_hh)
    torch.testing.assert_close(tuple(got), expected)
    given = [torch.randn_like(each) for each in got]
    torch.autograd.backward(expected, given)
    if kind == "lstm":
        by_gates, by_memory, by_bias = backward(*given, c, got[1], workspace, True)
        pairs = [(by_gates @ cell.weight_ih, x), (by_memory, c), (by_bias, cell.bias_ih)]
    else:
        by_given, by_hidden, by_state, *by_biases = backward(*given, workspace, True)
        pairs = [(by_given @ cell.weight_ih, x), (by_hidden @ cell.weight_hh + by_state, h)]
        pairs += zip(by_biases, (cell.bias_ih, cell.bias_hh), strict=True)
    for gradient, leaf in pairs:
        torch.testing.assert_close(gradient, leaf.grad)


@pytest.mark.skipif(not HAS_GPU, reason="only CUDA's tensors reach the fused cells")
@pytest.mark.parametrize("kind", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_a_cell_trains_without_a_fallback(kind):
    cell, x = kind(8, 8).cuda(), torch.randn(4, 8, device="cuda")

    def loss(x):
        return cell(x, cell(x))[0].square().sum()

    fast = torch.compile(loss, backend="strop", options={"strict": True})
    got, expected = (torch.autograd.grad(each(x), [*cell.parameters()]) for each in (fast, loss))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)


def test_verify_allows_an_onnx_output_only_what_its_own_rounding_explains():
    def model(inputs):
        (x,) = inputs
        return [(x - x.mean(1, keepdims=True)).sum(1), x * 1e-9, np.random.default_rng().random(8)]

    inputs = [normal(8, 1000)]
    residue, tiny, chance = model(inputs)
    names = ["residue", "tiny", "chance"]
    verify_outputs(names, inputs, [-residue, tiny, chance], model)
    for name, got in (("tiny", [residue, tiny * 1.01]), ("residue", [residue + 0.01, tiny])):
        with pytest.raises(strop.Error, match=f"output '{name}' differs"):
            verify_outputs(names, inputs, [*got, chance], model)


@pytest.mark.parametrize("model", [lambda x: np.sqrt(x - 1), np.floor])
def test_verify_excuses_only_the_element_that_is_on_a_step(model):
    x = np.float32([1, 2.5, 3.5, 100.5])
    with np.errstate(invalid="ignore"), pytest.raises(strop.Error, match="output 'y' differs"):
        verify_outputs(["y"], [x], [model(x) + np.float32([0, 2, 0, 0])], lambda given: [model(*given)])


def test_an_architecture_that_nvrtc_lacks_is_named():
    with pytest.raises(strop.InputError, match=r"no architecture sm_999, but only .*sm_90"):
        strop.compile(torch.nn.ReLU(), (torch.ones(2),), target="cuda:sm_999")


@on_a_device
def test_enable():
    layer, x = torch.nn.Linear(8, 8).eval().to(DEVICE), torch.randn(4, 8, device=DEVICE)
    with torch.no_grad():
        expected, traced = layer(x), jit.trace(layer, x)
        strop.enable(device_type="gpu", device="cuda", device_id=0)
        torch.testing.assert_close(traced(x), expected, rtol=1e-4, atol=1e-4)
    assert strop.stats().compilations == 1


@on_a_device
def test_an_onnx_model_is_tuned_saved_and_loaded():
    model, reference = encoder()
    path = Path(os.environ["STROP_CACHE_DIR"]).with_name("model.strop")
    fast = strop.compile(model, (x := normal(2, 9, 24),), target="cuda", tune=3)
    fast.save(path)
    for program in (fast, strop.load(path)):
        assert relative_error(program(x), reference(x)) < 1e-4


@pytest.mark.skipif(
    torch.cuda.device_count() == 1, reason="with a driver, even a fake tensor needs its device"
)
def test_tensors_on_two_devices_are_refused():
    graph = torch.fx.Graph()
    with torch._subclasses.FakeTensorMode():
        for number, name in enumerate("ab"):
            graph.placeholder(name).meta["val"] = torch.empty(2, device=f"cuda:{number}")
    with pytest.raises(strop.InputError, match="'a' on cuda:0, 'b' on cuda:1"):
        cuda.device_among(graph.nodes)


@in_own_process
def test_a_model_builds_without_a_driver_and_a_call_names_it():
    folder = Path(os.environ["STROP_CACHE_DIR"]).parent
    os.environ["STROP_CUDA_DRIVER"] = str(folder / "absent.so")
    (folder / "model.onnx").write_bytes(dense_layer()[0].SerializeToString())
    built = str(folder / "model.strop")
    assert main(["build", str(folder / "model.onnx"), "--target", "cuda:sm_90", "-o", built]) == 0
    for use in (
        lambda: strop.load(built)(normal(2, 24)),
        lambda: strop.compile(dense_layer()[0], target="cuda"),
    ):
        with pytest.raises(strop.Error, match="there is no NVIDIA driver"):
            use()


@in_own_process
def test_a_missing_nvrtc_is_named():
    os.environ["STROP_NVRTC"] = os.environ["STROP_CACHE_DIR"] + "/absent.so"
    with pytest.raises(strop.Error, match=r"there is no NVRTC.*strop\[cuda\]"):
        strop.compile(dense_layer()[0], target="cuda:sm_80")


@pytest.mark.parametrize(
    "arguments", ["resnet18 --benchmark-repeat 2 --against eager", "kernels softmax --engine strop"]
)
def test_benchmarks_run_on_a_device_or_name_its_absence(arguments, capfd):
    pytest.importorskip("torchvision")
    has_device = torch.cuda.is_available()
    assert main(["bench", *arguments.split(), "--device", "cuda"]) == (0 if has_device else 1)
    assert has_device or "PyTorch finds no CUDA device" in "".join(capfd.readouterr())
