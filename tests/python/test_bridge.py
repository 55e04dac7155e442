"""`strop.enable()`, and the rest of the interface of TVM's bridge."""

import copy
import gc
import io
import pickle
import weakref

import jit
import pytest
import strop
import torch
import torch.nn.functional as F
from support import counting, events_of
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture(autouse=True)
def disabled_afterwards():
    with strop.disable():
        yield


def blend(a, b, scale: float = 2.0):
    return (a * b + a).relu() * scale


def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(128, 5)
    ).eval()


def is_compiled(function, *inputs):
    return "strop" in events_of(function, *inputs)


def test_each_signature_compiles_once_and_stays_compiled():
    function, other, x = jit.script(blend), jit.trace(torch.sin, torch.ones(1)), torch.randn(5)
    with counting() as compilations:
        strop.enable(strict=True)
        assert compilations() == 0
        for args, kwargs in (((x, x), {}), ((x + 1,), {"b": x}), ((x, x, 3.0), {}), ((x[:2], x[3:]), {})):
            assert_close(function(*args, **kwargs), blend(*args, **kwargs))
        assert compilations() == 3
        strop.disable()
        assert is_compiled(function, x, x)
        assert not is_compiled(function, x[:4], x[:4])
        assert not is_compiled(other, x)
        assert compilations() == 3
    assert "aten.relu.default" in strop.graph_for(function, x, x).as_dict()["regions"][0]
    assert "not enabled" in strop.graph_for(other, x)


def test_both_switches_are_context_managers():
    function = jit.trace(torch.cos, torch.ones(1))
    with strop.enable():
        with strop.disable():
            assert not is_compiled(function, torch.ones(1))
        assert is_compiled(function, torch.ones(2))
    assert not is_compiled(function, torch.ones(3))


@pytest.mark.parametrize("how", ["trace", "script", "freeze"])
def test_a_module_has_live_weights_and_still_saves(how):
    model, x = network(), torch.randn(2, 3, 6, 6)
    with strop.enable(strict=True):
        script = jit.trace(model, x) if how == "trace" else jit.script(model)
        script = jit.freeze(script) if how == "freeze" else script
        assert_close(script(x), model(x))
        assert is_compiled(script, x)
        if how != "freeze":
            model[0].weight.data[0, 0, 0, 0] += 1
        file = io.BytesIO()
        jit.save(script, file)
        file.seek(0)
        for same in (script, jit.load(file), copy.deepcopy(script), pickle.loads(pickle.dumps(model))):
            assert_close(same(x), model(x))


def test_a_compiled_module_is_not_kept_alive():
    script = jit.script(network())
    with strop.enable():
        script(torch.randn(2, 3, 6, 6))
    method = weakref.ref(script.forward)
    del script
    gc.collect()
    assert method() is None


def test_the_first_inputs_are_not_kept_alive():
    function, x = jit.script(blend), torch.randn(5)
    with strop.enable(is_training=True), torch.enable_grad():
        function(x, torch.randn(5, requires_grad=True))
    first = weakref.ref(x)
    del x
    gc.collect()
    assert first() is None


def test_training_mode_drops_out_and_updates_statistics():
    model, x = network(), torch.randn(4, 3, 6, 6)
    script = jit.script(copy.deepcopy(model))
    with strop.enable(is_training=True, strict=True):
        assert_close(script(x), model(x))
        script.train(), model.train()
        assert not torch.equal(script(x), script(x))
        model(x), model(x)
        assert_close(script.eval()(x), model.eval()(x))


def test_a_script_trains_with_compiled_gradients():
    model, x = network().train(), torch.randn(4, 3, 6, 6)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    script, before = jit.script(copy.deepcopy(model)), strop.stats().compilations
    with strop.enable(is_training=True, strict=True), torch.enable_grad():
        for each in (script, model):
            optimiser = torch.optim.SGD(each.parameters(), 0.1)
            for _ in range(3):
                optimiser.zero_grad()
                each(x).square().mean().backward()
                optimiser.step()
    assert_close(script.state_dict(), model.state_dict())
    assert strop.stats().compilations == before + 2


def test_autograd_sees_a_script_write_to_its_argument():
    def shift(y, by):
        y += by
        return y.relu_()

    function = jit.script(shift)
    x, by = torch.tensor([-2.0, 1], requires_grad=True), torch.ones(2, requires_grad=True)
    with strop.enable(is_training=True, strict=True), torch.enable_grad():
        function(y := x * 2, by)
        assert_close(torch.autograd.grad(y.sum(), (x, by)), [torch.tensor([0, 2.0]), torch.tensor([0, 1.0])])
        with pytest.raises(RuntimeError, match="leaf"):
            function(x, by)


def test_a_script_keeps_what_stops_gradients():
    def stopping(x, y):
        return x * x.data.exp() + x.detach() * y

    function, x, y = jit.script(stopping), torch.randn(3, requires_grad=True), torch.randn(3)
    with strop.enable(is_training=True, strict=True), torch.enable_grad():
        assert_close(torch.autograd.grad(function(x, y).sum(), x), [x.exp()])
        assert_close(torch.autograd.grad(function(x, y.requires_grad_()).sum(), (x, y)), [x.exp(), x])


def test_without_is_training_gradients_come_from_torchscript():
    function, x = jit.trace(torch.sin, torch.ones(1)), torch.randn(3, requires_grad=True)
    with strop.enable(), torch.enable_grad(), pytest.warns(strop.StropWarning, match="is_training"):
        function(x).sum().backward()
    assert_close(x.grad, x.cos())


def test_forward_gradients_come_from_torchscript():
    function, x = jit.trace(torch.sin, torch.ones(1)), torch.randn(3)
    with strop.enable(), forward_ad.dual_level(), pytest.warns(strop.StropWarning, match="gradients"):
        assert_close(
            forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones(3)))).tangent, x.cos()
        )


def branchy(x):
    return x + 1 if bool(x.sum() > 0) else x - 1


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Memory(nn.Module):
    seen: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return torch.cat(self.seen)


class Total(nn.Module):
    state: dict[str, list[torch.Tensor]]

    def __init__(self):
        super().__init__()
        self.state = {"sum": [torch.ones(2)]}

    def forward(self, x):
        self.state["sum"][0] = self.state["sum"][0] * 2 + x
        return self.state["sum"][0]


def by_offset(x):
    return x + x.storage_offset()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: branchy, "without its data.*(guard|data-dependent|_local_scalar)"),
        (lambda: by_offset, "storage_offset"),
        (Counter, "SetAttr"),
        (Memory, "changing a list"),
        (Total, "changing a list"),
    ],
)
def test_what_a_trace_would_miss_stays_in_torchscript(make, reason):
    eager, script = make(), jit.script(make())
    with strop.enable(strict=True):
        for _ in range(2):
            with pytest.raises(strop.UnsupportedError, match=reason):
                script(torch.ones(2))
    with strop.enable(), pytest.warns(strop.StropWarning, match=reason):
        assert_close(
            [script(torch.ones(2)), script(-torch.ones(2))], [eager(torch.ones(2)), eager(-torch.ones(2))]
        )


def accumulate(total, x):
    total.add_(1)
    return total, x * 2


def test_writes_to_inputs_survive():
    function, x, y = jit.script(accumulate), torch.zeros(3), torch.zeros(3)
    with strop.enable():
        assert function(x, y)[0].data_ptr() == x.data_ptr()
        with pytest.warns(strop.StropWarning, match="share memory"):
            assert function(x, x)[1].tolist() == [4, 4, 4]


def test_a_scripted_lstm_and_resize_are_compiled_whole():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(6, 8)

        def forward(self, x):
            return F.interpolate(self.lstm(x)[0][None], scale_factor=1.1)

    model, x = Model(), torch.randn(5, 2, 6)
    script = jit.script(model)
    with strop.enable(strict=True):
        assert_close(script(x), model(x))
        assert "in a loop" in strop.graph_for(script, x)


def test_the_bridges_keywords(capfd):
    function, x = jit.trace(lambda x: x.exp() + 1, torch.ones(1)), torch.ones(40)
    target = "llvm -mcpu=core-avx2"
    with strop.enable(opt_level=0, debug=True, device_type="cpu", device=target, host=target, device_id=0):
        function(x)
    assert "2 kernels (0 tuned) for x86-64-v3" in capfd.readouterr().err
    with strop.enable(debug_runtime=True):
        function(x[1:])
    assert "GFLOP/s" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"device_type": "gpu", "device": "metal"}, "'cuda' or 'opencl'"),
        ({"device": "llvm -mcpu=pentium"}, "unknown target 'pentium'"),
        ({"host": "llvm -mtriple=aarch64-linux-gnu"}, "name a processor"),
        ({"optlevel": 2}, "did you mean 'opt_level'"),
    ],
)
def test_a_wrong_keyword_is_named_at_once(keywords, message):
    with pytest.raises((TypeError, strop.Error), match=message):
        strop.enable(**keywords)


def test_to_graph_prints_and_compiles():
    x = torch.randn(5)
    graph = strop.to_graph(jit.script(blend), [x, x])
    assert '= map "relu" float32[5] = max(' in str(graph)
    assert_close(strop.compile(graph)(x, -x), blend(x, -x))


@pytest.mark.parametrize(
    "spelling", [lambda x, w, b: torch.addmm(b, x, w.t()), lambda x, w, b: x @ w.t() + b]
)
def test_a_product_and_a_sum_are_one_kernel(spelling):
    report = strop.graph_for(spelling, torch.randn(9, 8), torch.randn(20, 8), torch.randn(20))
    assert [kernel["kind"] for kernel in report.as_dict()["kernels"]] == ["contract 9x8x20"]


def test_concat_costs_no_kernel():
    left, right, last = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 20, 3, padding=1), nn.Conv2d(36, 8, 3)

    def function(x):
        return last(torch.cat([left(x).relu(), right(x).relu()], 1))

    x = torch.randn(2, 16, 7, 7).contiguous(memory_format=torch.channels_last)
    fast = strop.compile(function, (x,))
    assert [kernel["kind"].split()[0] for kernel in fast.explain().as_dict()["kernels"]] == ["contract"] * 3
    assert_close(fast(x), function(x))
