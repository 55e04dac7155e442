"""The two ways in from PyTorch: what they accept, and what they refuse."""

import copy
import functools
import operator
import pickle

import jit
import numpy as np
import pytest
import strop
import torch
from support import either_way, events_of, run_python, strictly
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


def test_the_backend_needs_no_import():
    run_python("""
        import sys, torch
        assert "strop" not in sys.modules
        assert torch.compile(lambda x: x + 1, backend="strop")(torch.ones(3)).tolist() == [2, 2, 2]
        assert sys.modules["strop"].stats().compilations == 1
    """)


@either_way
def test_inputs_are_read_by_their_strides_and_outputs_have_eagers(compile_):
    layer, x = nn.Conv2d(3, 5, 3), torch.randn(2, 3, 6, 7).contiguous(memory_format=torch.channels_last)
    fast = compile_(layer, (x,))
    assert fast(x).stride() == layer(x).stride()
    for other in (x, x.contiguous(), torch.randn(2, 3, 6, 15)[..., 1::2], torch.randn(7).expand(2, 3, 6, 7)):
        assert_close(fast(other), layer(other))


@either_way
def test_writes_to_inputs_and_views_of_them_survive(compile_):
    def function(x, y):
        x.mul_(2)
        return x + y, y[1:].T

    fast = compile_(function, (torch.ones(3, 2), torch.ones(3, 2)))
    x, y = torch.ones(3, 2), torch.randn(3, 2)
    total, view = fast(x, y)
    assert_close((x, total, view), (torch.full((3, 2), 2.0), y + 2, y[1:].T))
    assert view.data_ptr() == y[1:].data_ptr()


def unaligned(count):
    return torch.frombuffer(bytearray(4 * count + 1), dtype=torch.float32, offset=1).normal_()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(()),
        lambda: torch.randn(0, 5),
        lambda: torch.randn(3, 1).expand(3, 40),
        lambda: torch.randn(9, 41)[1::2, 3:],
        lambda: torch.randn(2, 5, 3, 3).contiguous(memory_format=torch.channels_last),
        lambda: torch.randn(4, 2, dtype=torch.cfloat).conj().imag,
        lambda: unaligned(37),
    ],
)
def test_tensors_as_they_come(make):
    def function(x):
        return (
            x.sin() * 2,
            x.sum(-1),
            x.flatten().cumsum(0),
            x.flatten().sort().values,
            torch.cat([x.flatten()] * 2),
        )

    x = make()
    assert_close(strictly(function)(x), function(x))


def test_inputs_that_overlap_see_each_others_writes():
    def function(a, b):
        before = b * 2
        a.add_(1)
        a[1:].copy_(a[:-1].clone())
        return before, b + 0, a

    own, eager = torch.arange(9.0), torch.arange(9.0)
    results = strictly(function)(own[:6], own[3:])
    assert_close((results, own), (function(eager[:6], eager[3:]), eager))
    assert results[2].data_ptr() == own.data_ptr()


def test_a_written_input_that_overlaps_another_is_refused():
    fast = strop.compile(lambda a, b: a.add_(1) + b, (torch.ones(3), torch.ones(3)))
    x = torch.ones(4)
    with pytest.raises(strop.InputError, match="writes to input 'a', which shares memory with 'b'"):
        fast(x[:3], x[1:])
    with pytest.raises(strop.InputError, match="negative stride"):
        fast(np.ones(3, "f")[::-1], np.ones(3, "f"))


def test_views_that_pytorch_makes_get_the_strides_they_were_traced_for():
    x = torch.randn(2, 3, 4, 4)
    fast = strop.compile(lambda x: x.flatten(1), (x,))
    assert_close(fast(x.contiguous(memory_format=torch.channels_last)), x.flatten(1))


def test_a_numpy_scalar_serves_as_a_tensor_without_axes():
    fast = strop.compile(lambda x: x + 1, (torch.tensor(1.0),))
    result = fast(np.float32(2))
    assert isinstance(result, np.ndarray)
    assert result == 3


def test_a_position_never_stands_for_another_parameter():
    x = torch.ones(2)
    fast = strop.compile(lambda x, a=None, b=None: x - b, {"x": x, "b": x})
    assert_close(fast(x, b=x), x - x)
    with pytest.raises(strop.InputError, match="pass 'b' by name"):
        fast(x, x)


def test_a_slice_to_the_end_of_a_derived_size():
    def function(x):
        return x.flatten(1)[:, -1:] + x.flatten(1)

    x = torch.randn(2, 3, 7)
    assert_close(strop.compile(function, (torch.randn(3, 4, 5),), dynamic=True)(x), function(x))


def test_a_buffer_keeps_counting_whatever_mode_it_was_compiled_in():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x + self.calls.add_(1)

    model, x = Counter(), torch.zeros(1)
    with torch.inference_mode():
        fast = strop.compile(model, (x,))
    assert [fast(x).item(), fast(x).item(), model.calls.item()] == [1, 2, 0]
    twin = copy.deepcopy(fast)
    assert [twin(x).item(), fast(x).item()] == [3, 3]
    with pytest.raises(TypeError, match="pickle the original"):
        pickle.dumps(fast)


def test_a_written_buffer_may_have_the_name_of_an_input():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, total):
            return self.total.add_(total) * 1

    x = torch.ones(1)
    fast = strop.compile(Sum(), (x,))
    assert [fast(x).item(), fast(x).item(), x.item()] == [1, 2, 1]


def test_an_operator_with_a_side_effect_leaves_the_inputs_alone():
    def function(x):
        torch.ops.aten._print("called")
        return x + 1

    x = torch.ones(2)
    with pytest.warns(strop.StropWarning, match="with_effects"):
        fast = strop.compile(function, (x,))
    assert (fast(x).tolist(), x.tolist()) == ([2, 2], [1, 1])


def test_a_contiguous_input_is_not_copied():
    x = torch.randn(64, 64)
    fast = strop.compile(lambda x: x + 1, (x,))

    assert "aten::copy_" in events_of(fast, x.T)
    assert "aten::copy_" not in events_of(fast, x)


def test_strop_compile_takes_a_snapshot_of_the_weights():
    model, x = nn.Linear(20, 20), torch.randn(3, 20)
    fast, expected = strop.compile(model, (x,)), model(x)
    model.weight.zero_(), model.bias.zero_()
    assert_close(fast(x), expected)


def optimiser_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


@pytest.mark.parametrize("memory", ["own", "numpy", "shared"])
def test_torch_compile_sees_each_change_of_the_weights(memory):
    model = nn.Linear(20, 20)
    if memory == "numpy":
        model.weight = nn.Parameter(torch.from_numpy(model.weight.numpy().copy()))
    if memory == "shared":
        model.share_memory()
    first = torch.compile(model, backend="strop")
    second = torch.compile(lambda x: model(x).relu(), backend="strop")
    x = torch.randn(3, 20)
    for change in (
        lambda: None,
        lambda: model.weight.data[3, 4].add_(1),
        lambda: model.load_state_dict(nn.Linear(20, 20).state_dict()),
        lambda: setattr(model.bias, "data", torch.randn(20)),
        lambda: optimiser_step(model),
    ):
        change()
        assert_close((first(x), second(x)), (model(x), model(x).relu()))


def test_inputs_and_outputs_keep_their_names_and_nesting():
    def function(x, pair, *, scale):
        return {"sum": x + pair[0], "rest": (pair[1] * scale, None)}

    x = torch.randn(4)
    fast = strop.compile(function, {"scale": 2, "x": x, "pair": (x, x)})
    assert_close(fast(x, scale=2, pair=(-x, x + 1)), function(x, (-x, x + 1), scale=2))
    assert isinstance(fast(x.numpy(), (x.numpy(), x.numpy()), 2)["sum"], np.ndarray)
    with pytest.raises(strop.InputError, match="'scale' is 3, but the model was compiled for 2"):
        fast(x, (x, x), 3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            (torch.ones(1, 8, 8, 3),),
            r"shape \[1, 8, 8, 3\], but the model takes \[1, 3, 8, 8\].*channels look last",
        ),
        ((torch.ones(3, 8, 8),), r"shape \[3, 8, 8\]"),
        ((torch.ones(1, 3, 8, 8).double(),), "type float64, but the model takes float32"),
        ((torch.ones(1, 3, 8, 8, device="meta"),), "on meta"),
        (("photo.jpg",), "is a str"),
        ((), "'input' is missing"),
    ],
)
def test_a_wrong_input_is_named(inputs, message):
    fast = strop.compile(nn.Conv2d(3, 4, 3), (torch.ones(1, 3, 8, 8),))
    with pytest.raises(strop.InputError, match=message):
        fast(*inputs)


def test_an_index_out_of_range_is_an_error():
    fast = strop.compile(nn.Embedding(10, 4), (torch.tensor([1, 2]),))
    with pytest.raises(strop.InputError, match="index out of range in embedding"):
        fast(torch.tensor([1, 10]))


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1, 5),
        (lambda x: x + 1 if x.shape[0] > 1 else x - 1, 1),
        (lambda x: x * torch.tensor(2.0 if x.shape[0] > 1 else 3.0), 1),
        (lambda x: {"many" if x.shape[0] > 1 else "one": x + 1}, 1),
        (lambda x: x.squeeze() + 1, 1),
    ],
)
def test_a_size_that_takes_another_branch_is_refused(function, size):
    fast = strop.compile(function, (torch.ones(4),), dynamic=True)
    assert_close(fast(torch.ones(6)), function(torch.ones(6)))
    with pytest.raises(strop.InputError, match="x_0"):
        fast(torch.ones(size))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, "did you mean 'threads'"),
        ({"threads": 0}, "'threads' must be from 1"),
        ({"tune": "60"}, "'tune' must be a number of seconds"),
        ({"precision": "int7"}, "one of fp32, int16"),
        ({"target": "sparc"}, "unknown target 'sparc'"),
        ({"dynamic": {"y": [0]}}, "names 'y', but the inputs are input"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError, strop.Error), match=message):
        strop.compile(nn.ReLU(), (torch.ones(2),), **options)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x: torch.Tensor, pair: tuple[torch.Tensor, torch.Tensor], scale: float = 2.0):
        return {"y": self.layer(x) * scale + pair[0], "z": pair[1].relu()}


@pytest.mark.parametrize("form", ["script", "script file", "exported", "exported file", "graph"])
def test_every_form_of_a_model_takes_named_and_nested_inputs(form, tmp_path):
    model, x, pair = Scaled(), torch.randn(5, 4), (torch.randn(3), torch.randn(2))
    examples = {"x": x, "pair": pair}
    source = {
        "script": lambda: jit.script(model),
        "exported": lambda: torch.export.export(model, (x,), {"pair": pair}),
        "graph": lambda: strop.to_graph(model, examples),
    }[form.split()[0]]()
    if "file" in form:
        path = tmp_path / ("model.pt" if "script" in form else "model.pt2")
        (jit.save if "script" in form else torch.export.save)(source, path)
        source = path
    fast = strop.compile(source, examples if "script" in form else None, strict=True)
    assert_close(fast(x + 1, pair=pair), model(x + 1, pair))


def test_an_exported_programs_sizes_stay_dynamic(tmp_path):
    model, batch = nn.Linear(4, 3), torch.export.Dim("batch", max=50)
    program = torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=({0: batch},))
    torch.export.save(program, tmp_path / "model.pt2")
    for fast in (strop.compile(program), strop.compile(tmp_path / "model.pt2")):
        for x in (torch.randn(1, 4), torch.randn(50, 4)):
            assert_close(fast(x), model(x))
        with pytest.raises(strop.InputError, match="from 1 to 50"):
            fast(torch.randn(51, 4))


def test_a_file_without_a_graph_is_named(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    (tmp_path / "broken.pt2").write_bytes(b"PK")
    for name, message in (
        ("weights.pt", "torch.save"),
        ("broken.pt2", "cannot be read"),
        ("no.pt2", "No such"),
    ):
        with pytest.raises(strop.Error, match=message):
            strop.compile(tmp_path / name)


def test_a_numpy_view_of_a_moved_weight_stays_valid():
    model = nn.Linear(500, 500)
    model.weight = nn.Parameter(torch.from_numpy(np.ones((500, 500), "f")))
    view = model.weight.numpy()
    strictly(model)(torch.ones(1, 500))
    others = [np.full((500, 500), 7, "f") for _ in range(4)]
    assert (view == 1).all()
    assert not any(np.shares_memory(view, other) for other in others)


def test_inputs_that_come_to_overlap_are_noticed():
    def function(a, b):
        return a.add_(1) * b

    fast, x = torch.compile(function, backend="strop"), torch.zeros(6)
    fast(torch.zeros(4), torch.zeros(4))
    with pytest.warns(strop.StropWarning, match="share memory"):
        assert fast(x[:4], x[2:]).tolist() == [1, 1, 0, 0]


def test_a_storage_offset_counts_from_the_storage_of_each_call():
    def function(x):
        return x.as_strided([2], [1], 1) * 2

    fast, x = strictly(function), torch.randn(9)
    assert_close([fast(x[:3]), fast(x[4:7])], [function(x[:3]), function(x[4:7])])


def test_an_empty_buffer_is_joined_as_in_a_new_cache():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("past", torch.zeros(0, 3))

        def forward(self, x):
            return torch.cat([self.past, x]) + 1

    x = torch.randn(2, 3)
    assert torch.equal(strop.compile(Cached(), (x,))(x), x + 1)


class Difference:
    def __call__(self, a, b):
        return a - b


@pytest.mark.parametrize(
    "function",
    [
        torch.matmul,
        torch.Tensor.add,
        operator.sub,
        torch.ops.aten.mul,
        torch.ops.aten.mul.Tensor,
        functools.partial(torch.add, alpha=2),
        Difference(),
    ],
)
def test_a_callable_without_python_code_of_its_own_compiles(function):
    a, b = torch.randn(4, 4), torch.randn(4, 4)
    assert_close(strop.compile(function, (a, b), strict=True)(a, b), function(a, b))


@pytest.mark.parametrize("masks", [(), ("keys",), ("pairs",), ("keys", "pairs")])
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_encoders_compile(norm_first, masks):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, 0, activation, batch_first=True, norm_first=norm_first
    ).eval()
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    x = torch.randn(5, 5, 16)
    keys = torch.arange(5) > torch.tensor([[4], [1], [2], [3], [0]]) if "keys" in masks else None
    pairs = torch.ones(5, 5).triu(1).bool() if "pairs" in masks else None

    def model(x):
        return layer(x, pairs, keys), layer.self_attn(x, x, x, keys, norm_first, pairs)

    assert_close(strictly(model)(x), model(x), rtol=1e-4, atol=1e-5)
