"""What strop does around its kernels: weights, streams, capture, drivers and the tuning worker."""

import gc
import os
from pathlib import Path

import pytest
import stand_in
import strop
import torch
from stand_in import DEVICE, HAS_GPU, on_a_device, state
from strop import _gpu_memory
from support import dense_layer, either_way, in_own_process, normal, records, relative_error
from torch.testing import assert_close

needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="PyTorch's streams need a real device")
needs_the_stand_in = pytest.mark.skipif(HAS_GPU, reason="only the stand-in can be made to do this")


def layers():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Flatten(), torch.nn.Linear(72, 8)
    )
    return model.eval().requires_grad_(False).to(DEVICE), torch.randn(4, 4, 5, 5, device=DEVICE)


def assert_agrees(got, model, x):
    """It leaves the model's own weights untouched, since reading them in PyTorch may count as a write."""
    wide = {name: each.detach().cpu().double() for name, each in model.state_dict().items()}
    expected = torch.func.functional_call(model, wide, x.cpu().double())
    assert_close(got.cpu().double(), expected, rtol=1e-5, atol=1e-5)


def use_the_stand_in(**settings):
    os.environ.update(STROP_CUDA_DRIVER=stand_in.LIBRARY, STROP_NVRTC=stand_in.LIBRARY, **settings)


@on_a_device
def test_weights_are_packed_on_the_device_and_only_when_they_change():
    model, x = layers()
    fast = torch.compile(model, backend="strop", options={"strict": True})
    for _ in range(2):
        assert_agrees(fast(x), model, x)
    uploaded = None if HAS_GPU else state().uploaded_bytes
    for weight in (model[0].weight, model[1].running_var, model[3].weight, model[3].bias):
        weight.data *= 2
        assert_agrees(fast(x), model, x)
    if not HAS_GPU:
        waits = state().waits
        fast(x)
        assert (state().waits, state().uploaded_bytes) == (waits, uploaded)


@on_a_device
def test_weights_that_others_can_write_to_are_followed():
    model, x = layers()
    outside = torch.from_dlpack(model[3].weight)
    fast = torch.compile(model, backend="strop", options={"strict": True})
    for _ in range(3):
        assert_agrees(fast(x), model, x)
        outside += 1


@on_a_device
def test_verify_leaves_the_settings_for_tf32_to_their_owner():
    model, x = layers()
    backends, before = torch.backends, torch.backends.cudnn.conv.fp32_precision
    try:
        backends.cudnn.conv.fp32_precision, backends.fp32_precision = "none", "tf32"  # the first inherits
        torch.compile(model, backend="strop", options={"verify": True})(x)
        backends.fp32_precision = "ieee"
        assert backends.cudnn.conv.fp32_precision == "ieee"
    finally:  # Dynamo itself has pinned that of matmuls
        backends.fp32_precision = backends.cuda.matmul.fp32_precision = "none"
        backends.cudnn.conv.fp32_precision = before


@needs_a_gpu
def test_half_precision_is_not_warned_of():
    model, x = layers()
    assert strop.compile(model, (x,), precision="fp16")(x).isfinite().all()


@needs_a_gpu
@either_way
def test_calls_follow_the_current_stream(compile_):
    model, x = layers()
    fast, streams = compile_(model, (x,)), [torch.cuda.Stream() for _ in range(2)]
    results = []
    torch.cuda.synchronize()
    for turn in range(12):
        with torch.cuda.stream(streams[turn % 2]):
            torch.cuda._sleep(1_000_000)  # so that a kernel on another stream would come too early
            results.append(fast(x + turn))
    torch.cuda.synchronize()
    for turn, result in enumerate(results):
        assert_agrees(result, model, x + turn)


@needs_a_gpu
@either_way
def test_a_call_can_be_captured_while_another_model_is_freed(compile_):
    model, x = layers()
    fast, other = compile_(model, (x,)), strop.compile(layers()[0], (x,))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        del other
        gc.collect()
        results = [fast(x) for _ in range(12)]
    x.normal_()
    graph.replay()
    assert_agrees(results[-1], model, x)


@needs_a_gpu
def test_captured_calls_and_captured_writes_both_follow_live_weights():
    model, x = layers()
    with torch.cuda.graph(update := torch.cuda.CUDAGraph()):
        model[3].weight.mul_(2)
    fast = torch.compile(model, backend="strop")
    fast(x)
    with torch.cuda.graph(call := torch.cuda.CUDAGraph()):
        result = fast(x)
    update.replay()
    assert_agrees(fast(x), model, x)
    update.replay()
    call.replay()
    assert_agrees(result, model, x)


@needs_the_stand_in
@on_a_device
def test_a_dropped_model_frees_its_memory_unless_a_capture_is_under_way():
    model, x = layers()
    path = Path(os.environ["STROP_CACHE_DIR"], "model.strop")
    strop.compile(dense_layer()[0], target="cuda").save(path)
    for is_capturing in (False, True):
        for make, given in (
            (lambda: strop.compile(model, (x,)), x),
            (lambda: strop.compile(dense_layer()[0], target="cuda"), normal(2, 24)),
            (lambda: strop.load(path), normal(2, 24)),
        ):
            _gpu_memory.is_capturing = lambda: False
            (fast := make())(given)
            held = state().allocated_bytes
            _gpu_memory.is_capturing = lambda answer=is_capturing: answer
            del fast
            gc.collect()
            assert state().allocated_bytes == (held if is_capturing else 0)


@needs_the_stand_in
@on_a_device
def test_the_first_call_of_each_instance_is_refused_in_a_capture():
    (model, x), (other, _) = layers(), layers()
    torch.compile(model, backend="strop")(x)
    _gpu_memory.is_capturing = lambda: True
    with pytest.raises(strop.UnsupportedError, match="call it once before the capture"):
        torch.compile(other, backend="strop")(x)


@on_a_device
def test_verify_allows_for_ties_and_for_overflow_between_pytorchs_steps():
    def function(whole, x):
        spaced = torch.linspace(-2, 10, 50, dtype=torch.int64, device=x.device)
        return whole.mode(), torch.nn.functional.soft_margin_loss(x, -torch.ones_like(x)), spaced

    whole, x = torch.arange(3000, device=DEVICE) % 3 // 2, torch.full((4,), 15.0, device=DEVICE).half()
    with pytest.warns(strop.StropWarning, match="linspace.*how CUDA's kernel rounds"):
        mode, loss, spaced = torch.compile(function, backend="strop", options={"verify": True})(whole, x)
    assert (mode.values, whole[mode.indices], loss) == (0, 0, 15)
    assert_close(spaced, function(whole, x)[2])


@needs_the_stand_in
@in_own_process
def test_a_candidate_that_loses_the_device_fails_alone():
    fault = Path(os.environ["STROP_CACHE_DIR"]).with_name("fault")
    fault.touch()
    use_the_stand_in(STAND_IN_FAULT_ONCE=str(fault))
    model, reference = dense_layer()
    fast = strop.compile(model, (x := normal(9, 24),), target="cuda", tune=strop.Tuning(num_trials=4))
    assert relative_error(fast(x), reference(x)) < 1e-5
    outcomes = [record["outcome"] for record in records()]
    assert not fault.exists()
    assert outcomes.count("run_failed") <= 1
    assert outcomes.count("timed") >= 2


@needs_the_stand_in
@in_own_process
def test_exclusive_process_mode_is_named_and_spoils_no_record():
    use_the_stand_in(STAND_IN_EXCLUSIVE_TO=str(os.getpid()))
    with pytest.raises(strop.Error, match=r"process of its own, but .* exclusive-process mode"):
        strop.compile(dense_layer()[0], (normal(9, 24),), target="cuda", tune=strop.Tuning(num_trials=4))
    assert records() == []


@needs_the_stand_in
@in_own_process
def test_without_an_nvrtc_that_the_driver_can_load_pytorch_runs_the_model():
    stand_in.pretend()
    del os.environ["STROP_NVRTC"]  # which leaves PyTorch's, of CUDA 13
    os.environ["STAND_IN_DRIVER_VERSION"] = "12080"
    model, x = layers()
    for fast in (lambda: torch.compile(model, backend="strop"), lambda: strop.compile(model, (x,))):
        with pytest.warns(strop.StropWarning, match="driver .* is for CUDA 12.*nvidia-cuda-nvrtc-cu12"):
            assert_agrees(fast()(x), model, x)


@needs_the_stand_in
def test_an_old_driver_gets_the_old_nvrtc(tmp_path, monkeypatch):
    (tmp_path / "libnvrtc.so.12").symlink_to(stand_in.LIBRARY)
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", str(tmp_path), prepend=":" if "LD_LIBRARY_PATH" in os.environ else None
    )
    runs_with_an_old_driver()


@in_own_process
def runs_with_an_old_driver():
    os.environ.update(STROP_CUDA_DRIVER=stand_in.LIBRARY, STAND_IN_DRIVER_VERSION="12080")
    model, reference = dense_layer()
    assert relative_error(strop.compile(model, target="cuda")(x := normal(2, 24)), reference(x)) < 1e-5
