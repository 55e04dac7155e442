"""Real ONNX models, against ONNX Runtime."""

import numpy as np
import onnx
import onnx_zoo as zoo
import onnxruntime
import pytest
from onnxruntime.transformers import optimizer
from strop.onnx import InferenceSession
from support import counting_compilations, relative_error

both_exporters = pytest.mark.parametrize("dynamo", [False, True])


def assert_matches(path, calls, tolerance=1e-5, outputs=slice(None)):
    """One compilation must serve all the calls. Returns ONNX Runtime's results for the last."""
    reference = onnxruntime.InferenceSession(path)
    with counting_compilations() as compilations:
        session = InferenceSession(path)
        for feeds in calls:
            expected = reference.run(None, feeds)
            for got, right in zip(session.run(None, feeds)[outputs], expected[outputs], strict=True):
                assert got.dtype == right.dtype
                assert relative_error(got, right) < tolerance
    assert compilations() == 1
    return expected


def test_minilm():
    assert_matches(
        zoo.minilm(), [zoo.minilm_inputs(*sizes) for sizes in [(1, 1), (1, 128), (3, 17), (2, 384)]]
    )


def test_minilm_after_onnx_runtimes_transformer_optimiser(tmp_path):
    optimizer.optimize_model(zoo.minilm(), "bert", opt_level=0).save_model_to_file(str(tmp_path / "m.onnx"))
    types = {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert types >= {"Attention", "SkipLayerNormalization", "BiasGelu", "EmbedLayerNormalization"}
    assert_matches(tmp_path / "m.onnx", [zoo.minilm_inputs(1, 5), zoo.minilm_inputs(3, 40)])


def test_piper():
    assert_matches(zoo.piper(), [zoo.piper_inputs(7), zoo.piper_inputs(60)], 2e-4)


@pytest.mark.soak
def test_kokoro_on_either_side_of_its_noise(tmp_path):
    front, back, spectrum = zoo.kokoro_in_two(tmp_path)
    feeds = zoo.kokoro_inputs(14)
    waveform, *_, excitation = assert_matches(front, [feeds], 2e-4, slice(1, 3))
    assert_matches(back, [feeds | {spectrum: excitation}], 1e-3)
    (own,) = InferenceSession(zoo.kokoro()).run(None, feeds)
    assert own.shape == waveform.shape
    assert np.isfinite(own).all()


def test_a_detector(tmp_path):
    boxes, *_ = assert_matches(zoo.detector(tmp_path), [zoo.detector_inputs(seed) for seed in range(2)])
    assert len(boxes) > 10


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_gpt2_with_past_keys_and_values(tmp_path, dynamo):
    path = zoo.GPT2.export(tmp_path, dynamo)
    reference = onnxruntime.InferenceSession(path)

    def continued(batch, new, past):
        """From the model's own cache. After one of noise, any engine may be 1e-5 from the exact result."""
        _, *cache = reference.run(None, zoo.GPT2.inputs(batch, past, 0))
        return zoo.GPT2.inputs(batch, new, past) | {f"past{i}": part for i, part in enumerate(cache)}

    assert_matches(path, [zoo.GPT2.inputs(1, 9, 0), continued(1, 1, 9), continued(2, 3, 70)])


@both_exporters
def test_lstm(tmp_path, dynamo):
    shapes = [(64, 1)] if dynamo else [(64, 1), (1, 1), (5, 3)]
    assert_matches(zoo.lstm(tmp_path, dynamo), [{"x": zoo.normal(*shape, 512)} for shape in shapes])


@pytest.mark.soak
def test_berts_weights_are_held_once(tmp_path):
    path = zoo.bert(tmp_path)
    onnx.save(onnx.load(path), tmp_path / "whole.onnx")
    for model in (path, tmp_path / "whole.onnx"):
        own, peer = (zoo.peak_megabytes(runtime, model) for runtime in ("strop.onnx", "onnxruntime"))
        assert own <= peer, model
