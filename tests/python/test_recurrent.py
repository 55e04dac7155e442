"""LSTM, GRU and RNN."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import strop
import torch
from support import counting, either_way, events_of, strictly
from torch import nn
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore

pytestmark = pytest.mark.usefixtures("inference")

LAYERS = {
    "lstm": lambda: nn.LSTM(5, 20),
    "stacked lstm": lambda: nn.LSTM(5, 20, 2, bidirectional=True, batch_first=True),
    "projected lstm": lambda: nn.LSTM(5, 20, 2, proj_size=7, bias=False),
    "gru": lambda: nn.GRU(5, 17, 2, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 16, 3, dropout=0.5),
    "relu": lambda: nn.RNN(5, 3, nonlinearity="relu", bidirectional=True, bias=False),
}


def is_recurrent(event):
    return any(name in event for name in ("lstm", "gru", "rnn", "recurrent", "aten::addmm", "aten::linear"))


@either_way
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_as_a_loop(compile_, name):
    layer, x = LAYERS[name]().eval(), torch.randn(9, 3, 5)
    state = torch.utils._pytree.tree_map(torch.randn_like, layer(x)[1])

    def function(x):
        return layer(x), layer(x, state), layer(x[:, 0])

    fast = compile_(function, (x,), strict=True)
    assert_close(fast(x), function(x))
    assert any(map(is_recurrent, events_of(function, x)))
    assert not any(map(is_recurrent, events_of(fast, x)))


def test_the_kernels_do_not_grow_with_the_length():
    layer = nn.LSTM(8, 16)
    short, long = (
        strop.compile(layer, (torch.randn(n, 2, 8),)).explain().as_dict()["kernels"] for n in (3, 300)
    )
    assert len(short) == len(long)
    assert [k["kind"] for k in long if "contract" in k["kind"]] == [
        "contract 600x8x64",
        "contract 2x16x64 in a loop",
    ]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_module_alone_compiles_once_for_any_length(kind):
    layer = kind(8, 16)
    fast = torch.compile(layer, backend="strop", dynamic=True, options={"strict": True})
    with counting() as compilations:
        for x in (torch.randn(5, 3, 8), torch.randn(40, 2, 8)):
            assert_close(fast(x), layer(x))
            layer.weight_hh_l0.data *= 0.5
        assert compilations() == 1


def test_dropout_between_layers_stays_in_training():
    fast, x = strictly(nn.GRU(4, 16, 2, dropout=0.5)), torch.randn(5, 2, 4)
    assert not torch.equal(fast(x)[0], fast(x)[0])


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
def test_a_packed_sequence():
    layer, x = nn.LSTM(4, 6, bidirectional=True), torch.randn(7, 3, 4)

    def function(x, lengths):
        packed, state = layer(nn.utils.rnn.pack_padded_sequence(x * 2, lengths, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed)[0] + 1, state

    fast = torch.compile(function, backend="strop")
    for lengths in ([7, 2, 5], [1, 7, 7], [3, 3, 4]):
        assert_close(fast(x, torch.tensor(lengths)), function(x, torch.tensor(lengths)))


def test_other_backends_get_pytorchs_own_tracing():
    strictly(nn.GRU(2, 2))(torch.randn(3, 1, 2))
    seen = []

    def remember(module, inputs):
        seen.extend(str(node.target) for node in module.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=remember)
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.compile(nn.GRU(2, 2), backend=backend)(torch.randn(3, 1, 2))
    assert seen
    assert not any("strop" in target for target in seen)


def test_other_backends_are_not_given_recurrent_layers():
    """AOTAutograd's own tracing of an LSTM fails in training."""
    layer, x = nn.LSTM(3, 4), torch.randn(5, 2, 3)
    strictly(layer)(x)
    with torch.enable_grad():
        torch.compile(layer, backend="aot_eager")(x)[0].sum().backward()
        assert_close([layer.weight_hh_l0.grad], torch.autograd.grad(layer(x)[0].sum(), layer.weight_hh_l0))
    torch.compiler.reset()  # after a failure, PyTorch 2.13 passes by all of its own classes of module
    assert "in a loop" in strop.graph_for(nn.GRU(3, 4), x)


def test_a_layer_compiles_on_any_thread():
    """Each thread has Dynamo's settings for itself."""
    layer, x = nn.GRU(3, 4).requires_grad_(False), torch.randn(5, 2, 3)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(strictly(layer), x).result(), layer(x))


def test_a_layer_compiles_within_ddp():
    """There Dynamo calls the backend through one of its own."""

    class Own(nn.Sequential):  # within DDP, Dynamo passes PyTorch's own classes by
        def forward(self, x):
            return self[0](x)[0]

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        with torch.enable_grad():
            model = nn.parallel.DistributedDataParallel(Own(nn.GRU(3, 4)))
            assert "in a loop" in strop.graph_for(model, torch.randn(5, 2, 3))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_autocast_gives_eagers_types(kind):
    if kind is nn.LSTM and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("on this processor eager's own LSTM fails under autocast")
    layer, x = kind(5, 6), torch.randn(3, 2, 5)
    with torch.autocast("cpu"):
        assert_close(torch.compile(layer, backend="strop")(x), layer(x), rtol=0.02, atol=0.02)
