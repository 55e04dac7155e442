"""What eager PyTorch promises besides a result's values: strides, refusals, random numbers and batching."""

import numpy as np
import pytest
import strop
import torch
from opinfo import laid_out, strides_in
from torch.autograd.functional import jacobian
from torch.nn import functional
from torch.testing import assert_close


def compiled(function, **more):
    torch._dynamo.reset()
    return torch.compile(function, backend="strop", options={"strict": True}, **more)


def unlike_their_decompositions(x, y):
    channels = torch.ones(x.shape[1])
    return (
        x.roll(1, 2),
        x.copysign(y),
        y // x.detach(),
        x.logical_and(y),
        x.xlogy(y),
        functional.logsigmoid(x),
        functional.one_hot((x * 3).long(), 3),
        x.clone().masked_fill_(y > 0.5, 0),
        x.clone().transpose(0, 1).cumsum_(2),
        functional.channel_shuffle(x, 2),
        functional.batch_norm(x, channels, channels),
        functional.batch_norm(x, None, None, training=True),
        functional.binary_cross_entropy(x, y, reduction="none"),
    )


@pytest.mark.parametrize(
    ("layout", "way"), [("mixed", "dynamic"), ("transposed", "training"), ("mixed", "export")]
)
def test_results_have_eagers_strides(layout, way):
    x, y = laid_out(tuple(torch.rand(2, 2, 4, 3, 5) * 0.8 + 0.1), layout)
    if way == "training":
        x.requires_grad_()
    fast = (
        strop.compile(unlike_their_decompositions, (x, y))
        if way == "export"
        else compiled(unlike_their_decompositions, dynamic=way == "dynamic")
    )
    got, expected = fast(x, y), unlike_their_decompositions(x, y)
    assert strides_in(got) == strides_in(expected)
    assert_close(got, expected)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 1024, 1024)])
def test_views_and_copies_are_eagers(shape):
    def function(x):
        copied, viewed = x.roll(1, 3), functional.logsigmoid(x)
        copied.flatten().zero_()
        viewed.view(-1)[::2] = 0
        return copied, viewed

    x = torch.randn(shape).to(memory_format=torch.channels_last)
    assert_close(compiled(function)(x), function(x))


def test_an_axis_of_size_one_keeps_eagers_stride():
    x = torch.randn(2, 1, 4, 5).to(memory_format=torch.channels_last)
    assert compiled(lambda x: x.clone())(x).stride() == x.clone().stride() == (20, 1, 5, 1)


def test_a_write_to_an_input_with_a_dynamic_stride():
    index = torch.tensor([0, 1])
    for x in (torch.ones(3, 4, 6)[..., ::2], torch.ones(64).as_strided((3, 1, 4, 1), (1, 7, 3, 50))):
        expected = x.clone().index_fill_(0, index, 0)
        compiled(lambda x: x.index_fill_(0, index, 0), dynamic=True)(x)
        assert_close(x, expected)


def test_dynamic_applies_to_each_size_of_one_that_does_not_broadcast():
    fast = strop.compile(torch.add, (torch.ones(1, 9, 5), torch.ones(1, 1, 5)), dynamic=True)
    x, mask = torch.randn(3, 4, 2), torch.randn(3, 1, 2)
    assert_close(fast(x, mask), x + mask)
    with pytest.raises(RuntimeError, match="must match"):
        strop.compile(torch.add, (torch.ones(1, 9), torch.ones(1, 4)), dynamic=True)


TABLE = torch.arange(12.0).view(3, 4) / 12
BAD_VALUES = {
    "a target": (lambda t: functional.binary_cross_entropy(TABLE[0, 1:], t), [0.0, 1, 1], [0.0, 255, 1]),
    "a prediction": (lambda p: functional.binary_cross_entropy(p, TABLE[0, :2]), [0.0, 1], [np.nan, 1]),
    "a probability": (lambda p: torch.bernoulli(p)[:1], [1.0, 0], [1.0, -0.1]),
    "a probability in place": (lambda p: torch.empty(2).bernoulli_(p), [1.0, 0], [1.5, 0]),
    "a deviation": (lambda s: torch.normal(TABLE[0, :2], s), [0.0, 0], [1.0, -1]),
    "a first offset": (lambda o: functional.embedding_bag(torch.tensor([0, 1, 2]), TABLE, o), [0, 2], [1, 2]),
    "a last offset": (lambda o: functional.embedding_bag(torch.tensor([0, 1, 2]), TABLE, o), [0, 3], [0, 4]),
    "a share": (lambda q: TABLE.nanquantile(q), [0.5, 1], [0.5, -0.5]),
    "a label": (lambda t: functional.multilabel_margin_loss(TABLE[0], t), [0, -1, 3, 0], [0, -1, 4, 0]),
    "a repeat": (lambda r: TABLE.repeat_interleave(r, 0, output_size=3), [2, 0, 1], [3, -1, 1]),
    "a count": (lambda r: TABLE.repeat_interleave(r, 0, output_size=3), [2, 0, 1], [2, 1, 1]),
}
BAD_INDICES = {
    "embedding": (lambda i: functional.embedding(i, TABLE), [0, 2], [0, 3]),
    "a row that is dropped": (lambda i: (functional.embedding(i, TABLE) + 1)[0], [0, 2], [0, 3]),
    "index_add": (lambda i: TABLE.index_add(0, i, TABLE[:2], alpha=2), [2, 2], [0, -1]),
    "index_copy": (lambda i: TABLE.index_copy(1, i, TABLE[:, :2]), [3, 0], [0, -1]),
    "a class": (lambda t: functional.cross_entropy(TABLE, t), [3, -100, 0], [3, -1, 0]),
    "unpooling": (lambda i: functional.max_unpool1d(TABLE[:2, :1], i, 2), [[0], [1]], [[2], [1]]),
}


@pytest.mark.parametrize("name", BAD_VALUES | BAD_INDICES)
def test_what_eager_refuses_is_refused(name):
    function, good, bad = (BAD_VALUES | BAD_INDICES)[name]
    fast, good, bad = compiled(function), torch.tensor(good), torch.tensor(bad)
    with pytest.raises((RuntimeError, IndexError)):
        function(bad)
    with pytest.raises(strop.InputError) as caught:
        fast(bad)
    assert isinstance(caught.value, IndexError) == (name in BAD_INDICES)
    assert_close(fast(good), function(good))


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.half().masked_fill(x > 0, -1e9), "without overflow"),
        (lambda x: torch.full_like(x, 300, dtype=torch.int8), "without overflow"),
        (lambda x: x.clone().uniform_(1, 0), "uniform_ expects"),
    ],
)
def test_arguments_that_eager_refuses_give_its_error(function, message):
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match=message):
        torch.compile(function, backend="strop")(TABLE)


def test_an_artifact_refuses_the_same(tmp_path):
    def function(p, i):
        return functional.binary_cross_entropy(p, TABLE[0][i])

    p, i = np.float32([0.5, 0.25]), np.int64([0, 1])
    strop.compile(function, (p, i)).save(tmp_path / "model.strop")
    loaded = strop.load(tmp_path / "model.strop")
    with pytest.raises(strop.InputError, match=r"outside the operator's domain in .*binary_cross_entropy"):
        loaded(p + 1, i)
    with pytest.raises(IndexError):
        loaded(p, i + 4)


@torch.library.custom_op("test_meaning::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize("budget", [0.0, 0.2])
def test_no_memory_budget_has_random_numbers_drawn_again(budget):
    def linear_in_x(x):
        x = functional.dropout(x, 0.3) * torch.randn_like(x) * noise(x.detach())
        return functional.dropout2d(x @ torch.eye(16), 0.3) * torch.bernoulli(torch.full_like(x, 0.7))

    torch._dynamo.reset()
    x = torch.ones(2, 4, 4, 16, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = torch.compile(linear_in_x, backend="strop")(x)
        y.sum().backward()
    assert_close(x.grad, y.detach())


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_may_be_batched():
    weight, x = torch.randn(3, 3, requires_grad=True), torch.randn(2, 3, requires_grad=True)

    def function(x):
        return (x @ weight).tanh(), x.cumsum(0)

    def gradients(results):
        return torch.autograd.grad(results, (x, weight), tuple(seeds), is_grads_batched=True)

    seeds, fast = torch.randn(2, 4, 2, 3), compiled(function)
    assert_close(gradients(fast(x)), gradients(function(x)))
    assert_close(jacobian(fast, x, vectorize=True), jacobian(function, x))
    # Only one result's gradient is batched.
    assert_close(*(jacobian(lambda x, f=f: f(x)[0], x, vectorize=True) for f in (fast, function)))
