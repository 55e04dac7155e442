"""Random numbers, and dropout."""

import pytest
import strop
import torch
import torch.nn.functional as F
from support import either_way, strictly
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")

DISTRIBUTIONS = {
    "uniform": torch.rand_like,
    "normal": torch.randn_like,
    "range": lambda x: x.clone().uniform_(-3, 5),
    "shifted": lambda x: torch.normal(x + 2, 3),
    "integers": lambda x: torch.randint(-2, 7, x.shape),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "exponential": lambda x: x.clone().exponential_(2),
    "dropout": lambda x: F.dropout(x, 0.25),
    "channels": lambda x: F.dropout1d(x[:, None], 0.25),
    "half": lambda x: torch.rand_like(x, dtype=torch.bfloat16),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_distribution_is_eagers(name):
    draw, x = DISTRIBUTIONS[name], torch.ones(200_000)
    first, second = (y.double().flatten() for y in strictly(lambda x: (draw(x), draw(x)))(x))
    expected = draw(x).double().flatten().sort().values
    below = [
        torch.searchsorted(y, expected[::1000].contiguous(), right=True)
        for y in (first.sort().values, expected)
    ]
    assert (below[0] - below[1]).abs().max() < 0.01 * len(x)
    assert torch.stack([first, second, first.roll(1)]).corrcoef().triu(1).abs().max() < 0.01


@either_way
def test_the_seed_decides_whatever_the_threads(compile_):
    def function(x):
        return x + torch.randn_like(x), torch.randperm(50)

    x, results = torch.zeros(100_000), []
    for threads in (1, 3):
        fast = compile_(function, (x,), threads=threads, strict=True)
        torch.manual_seed(5)
        results.append([fast(x), fast(x)])
    assert_close(results[0], results[1], rtol=0, atol=0)
    assert not torch.equal(results[0][0][0], results[0][1][0])
    assert sorted(results[0][0][1].tolist()) == list(range(50))


def test_dropout_disappears_in_inference_and_stays_in_training():
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(0.5)), torch.randn(50, 8)
    fast = strictly(model)
    assert 0.4 < (fast(x) == 0).float().mean() < 0.6
    model.eval()
    assert_close(fast(x), model(x))
    assert len(strop.graph_for(fast, x).as_dict()["kernels"]) == 1


def test_a_graph_without_random_numbers_leaves_the_generator_alone():
    x, state = torch.randn(1, 2, 4, 8), torch.get_rng_state()
    strictly(lambda x: F.dropout(F.scaled_dot_product_attention(x, x, x), 0.5, training=False))(x)
    assert torch.equal(torch.get_rng_state(), state)
