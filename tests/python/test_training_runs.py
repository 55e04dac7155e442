"""Whole runs of training: the examples, repeating a run, tuning, and several processes."""

import runpy
import subprocess
import sys
from pathlib import Path

import jit
import pytest
import strop
import torch
import torch.nn.functional as F
from strop._torch.inspection import explain_call
from torch import nn
from torch.testing import assert_close

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def test_digits_are_learned_as_well_as_in_eager():
    example = runpy.run_path(EXAMPLES / "train_digits.py")
    eager, own = map(example["accuracy_after_training"], (lambda part: part, example["with_strop"]))
    assert own > max(eager - 0.015, 0.97)


@pytest.mark.soak
def test_distilgpt2_follows_eagers_losses():
    example = runpy.run_path(EXAMPLES / "train_gpt2.py")
    eager, own = (example["losses"](each, 50) for each in (lambda part: part, example["with_strop"]))
    assert own == pytest.approx(eager, rel=1e-3)
    assert len(own) == 50
    assert sum(own[-10:]) < 0.9 * sum(own[:10])


def test_one_seed_gives_the_same_bits():
    def trained():
        torch.manual_seed(5)
        torch._dynamo.reset()
        model = nn.Sequential(nn.Embedding(20, 32), nn.TransformerEncoderLayer(32, 2, 64, batch_first=True))
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        run, step = (
            torch.compile(part, backend="strop", options={"strict": True}) for part in (model, optimiser.step)
        )
        for _ in range(4):
            optimiser.zero_grad()
            F.mse_loss(run(torch.randint(20, (64, 40))), torch.randn(64, 40, 32)).backward()
            step()
        return list(model.parameters())

    assert_close(trained(), trained(), rtol=0, atol=0)


@pytest.mark.parametrize("scripted", [False, True])
def test_backward_kernels_are_tuned_with_the_forward_ones(scripted):
    model, x = nn.Linear(96, 128, bias=False), torch.randn(64, 96)
    tuning = strop.Tuning(max_trials_per_task=2)
    fast = jit.script(model) if scripted else torch.compile(model, backend="strop", options={"tune": tuning})
    with strop.enable(is_training=True, tune=tuning):
        fast(x).sum().backward()
        fast(x).sum().backward()
        _, explained = explain_call(lambda: fast(x).sum().backward(), (), {})
    tuned = {kernel["kind"] for kernel in explained.as_dict()["kernels"] if kernel["tuned"]}
    assert tuned >= {"contract 64x96x128", "contract 128x64x96"}
    assert_close(model.weight.grad, 3 * x.sum(0).expand(128, 96), rtol=1e-4, atol=1e-4)


RANK = """
import sys, torch, torch.distributed as dist
rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
model, batches = torch.load(f"{folder}/start.pt", weights_only=False)
class Own(torch.nn.Sequential):  # within DDP, Dynamo passes PyTorch's own classes by
    def forward(self, x):
        return self[0](x)
parallel = torch.nn.parallel.DistributedDataParallel(Own(model), bucket_cap_mb=1)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
options = {"strict": True, "threads": 1}
run, step = (torch.compile(part, backend="strop", options=options) for part in (parallel, optimiser.step))
for batch in batches:
    optimiser.zero_grad()
    run(batch.chunk(2)[rank]).square().mean().backward()
    step()
import strop
assert strop.stats().compilations >= 5 and strop.stats().fallbacks == 0
torch.save(list(model.parameters()), f"{folder}/{rank}.pt")
dist.destroy_process_group()
"""


def test_two_processes_match_one_on_the_joined_batch(tmp_path, monkeypatch):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.GELU(), nn.Flatten(), nn.Linear(256, 1024), nn.Tanh(), nn.Linear(1024, 512)
    )
    batches = torch.randn(3, 8, 3, 6, 6)
    torch.save((model, batches), tmp_path / "start.pt")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), list(model.parameters()))
