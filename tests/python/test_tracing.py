"""Graphs of inference that do without AOTAutograd, and the cache that keeps them."""

import random
from unittest import mock

import pytest
import strop
import torch
from strop._torch import direct_trace


def traced_directly(function, *inputs, **settings):
    """Its results after Dynamo has forgotten it, and whether strop traced it again."""
    torch._dynamo.reset()
    with mock.patch.object(direct_trace, "trace", wraps=direct_trace.trace) as trace, torch.no_grad():
        fast = torch.compile(function, backend="strop", **settings)
        return [fast(*given) for given in inputs], trace.call_count


def test_a_traced_graph_is_kept_with_its_views_writes_and_constants():
    layer = torch.nn.Linear(8, 8)

    def function(x, total):
        total += 1
        y = layer(x).relu_() * torch.tensor([2.0, float("inf")])[0]
        return y.T[1:], layer(y)[:, -1], total, x.shape[0] * 2

    for traces in (1, 0):
        torch.nn.init.normal_(layer.weight)
        x, total = torch.randn(9, 8), torch.zeros(2)
        (got,), count = traced_directly(function, (x, total), dynamic=True)
        assert got[2] is total
        torch.testing.assert_close(got, function(x, torch.zeros(2)), check_stride=True)
        assert count == traces


def test_a_kept_graph_serves_only_what_it_was_traced_for():
    def function(x):
        return x[:5].sum(0) * 2

    calls = [(torch.randn(rows, 3),) for rows in (9, 7, 3)]
    for _ in range(2):
        torch.testing.assert_close(
            traced_directly(function, *calls, dynamic=True)[0], [function(*x) for x in calls]
        )
    assert traced_directly(function, calls[0])[1] == 1
    assert traced_directly(function, calls[0])[1] == 0
    assert traced_directly(function, (calls[0][0].double(),))[1] == 1
    assert traced_directly(function, (torch.randn(3, 9).T,))[1] == 1
    with pytest.warns(strop.StropWarning, match="disallow"):
        assert traced_directly(function, calls[0], options={"disallowed_ops": ["sum"]})[1] == 1


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a.T,
    lambda a, b: a[:],
    lambda a, b: a.contiguous(),
    lambda a, b: a.reshape(9).view(3, 3),
    lambda a, b: a @ b,
    lambda a, b: a.relu_(),
    lambda a, b: a.add_(b.clone()),
    lambda a, b: a.copy_(b * 2),
    lambda a, b: a.masked_fill_(b > 0, 1),
    lambda a, b: a.index_copy_(0, torch.tensor([1]), b[:1].clone()),
    lambda a, b: a[0].zero_().expand(3, 3) + b,
]


@pytest.mark.parametrize("seed", range(16))
def test_views_and_writes_mean_what_they_do_in_eager(seed):
    draw = random.Random(seed)
    plan = [(draw.choice(STEPS), draw.randrange(2 + i), draw.randrange(2 + i)) for i in range(4)]

    def function(*inputs):
        values = list(inputs)
        for step, a, b in plan:
            values.append(step(values[a], values[b]))
        return values[-2:]

    inputs, copies = torch.randn(2, 3, 3).expand(2, 2, 3, 3)
    inputs, copies = [x.clone() for x in inputs], [x.clone() for x in copies]
    (got,), _ = traced_directly(function, inputs, options={"strict": True})
    expected = function(*copies)
    for results in (got, expected):  # so that the aliasing of results shows
        results[1].mul_(2)
    torch.testing.assert_close([*got, *inputs], [*expected, *copies], check_stride=True)
