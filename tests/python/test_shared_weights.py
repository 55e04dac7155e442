"""One packed copy of each weight, however many graphs read it."""

import gc

import numpy as np
import pytest
import strop
import torch
from strop._torch.tensor_program import TensorProgram
from support import counting, in_own_process, megabytes, normal, onnx_model


def warm_up():
    torch.compile(lambda x, w: x @ w, backend="strop")(torch.ones(2, 2), torch.ones(2, 2))
    strop.compile(torch.neg, (torch.ones(2),)).source("asm")  # loads LLVM, whatever the code cache holds


@in_own_process
def test_graphs_share_their_weights_and_read_a_table_in_place():
    layers = [torch.nn.Linear(1024, 1024) for _ in range(16)]  # 64 MB
    model = torch.nn.Sequential(torch.nn.Embedding(1 << 15, 1024), *layers)
    with torch.no_grad():
        warm_up()
        model(torch.arange(200))
        before, fast = megabytes(), torch.compile(model, backend="strop", dynamic=False)
        exported = strop.compile(model, (torch.arange(5),), dynamic=True)
        for length in (1, 7, 200):
            ids = torch.arange(length)
            torch.testing.assert_close([fast(ids), exported(ids)], [model(ids)] * 2)
        assert megabytes() - before < 120
        expected = model(ids)
        model[0].weight.zero_()
        torch.testing.assert_close([fast(ids), exported(ids)], [model(ids), expected])


@in_own_process
def test_variants_and_branches_share_their_weights_and_free_them():
    weights = normal(4096, 4096)  # 64 MB
    text = """(float[n, 4096] x, bool c) => (float[n, 4096] y) {
        y = If<then_branch = a () => (r) { r = MatMul(x, w) },
               else_branch = b () => (s) { h = MatMul(x, w) s = Relu(h) }>(c)
    }"""
    model, x = onnx_model(text, w=weights).SerializeToString(), normal(3, 4096)
    expected, before = x @ weights, megabytes()
    sessions = [strop.compile(model) for _ in range(2)]
    for fast in sessions:
        assert fast(x[:0], np.array(True)).shape == (0, 4096)
        np.testing.assert_allclose(fast(x, np.array(False)), np.maximum(expected, 0), atol=1e-3)
    held = megabytes()
    assert held - before < 125
    del sessions[0]
    np.testing.assert_allclose(fast(x, np.array(True)), expected, atol=1e-3)
    del sessions, fast
    gc.collect()
    assert held - megabytes() > 60


@pytest.mark.usefixtures("inference")
def test_instances_share_code_and_keep_their_own_weights(monkeypatch):
    layers, x = (
        [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()) for _ in range(3)],
        torch.randn(2, 8),
    )
    compiled = [torch.compile(layer, backend="strop") for layer in layers]
    prepared, prepare = [], TensorProgram.prepare
    monkeypatch.setattr(TensorProgram, "prepare", lambda *args: prepared.append(prepare(*args)))

    def compare_all():
        torch.testing.assert_close([fast(x) for fast in compiled], [layer(x) for layer in layers])

    with counting() as compilations:
        compare_all()
        compare_all()
        assert not prepared
        layers[1][0].weight.mul_(2)
        layers[2][0].bias.data = torch.randn(8)
        compare_all()
        compare_all()
    assert (compilations(), len(prepared)) == (1, 2)


@in_own_process
def test_the_packed_weights_of_an_instance_go_with_it():
    def call_new_layer():
        layer, x = torch.nn.Sequential(torch.nn.Linear(2048, 2048)), torch.randn(1, 2048)  # 16 MB
        torch.testing.assert_close(torch.compile(layer, backend="strop")(x), layer(x))
        gc.collect()

    with torch.no_grad():
        for _ in range(3):
            call_new_layer()
        before = megabytes()
        for _ in range(12):
            call_new_layer()
    assert megabytes() - before < 70


def test_weights_that_differ_in_one_element_stay_apart():
    layer, x = torch.nn.Linear(256, 256), torch.ones(1, 256)
    models = []
    with torch.no_grad():
        for column in (0, 100, 200):
            layer.weight[77, column] += 5
            models.append((strop.compile(layer, (x,)), layer(x)))
        for fast, expected in models:
            torch.testing.assert_close(fast(x), expected)
