"""What torch.compile costs under strop: for each call and graph break, for dynamic sizes, and at first."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile

import torch
from figures import THREADS, publish_with_machine, table
from strop._cli.bench.turns import median_ratio, take_turns, time_calls
from torch import nn

ROUNDS = 30


def compare(title, calls):
    """A row for two calls that take turns, of which strop's is the first."""
    for call in calls.values():
        torch.testing.assert_close(call(), list(calls.values())[-1](), rtol=1e-3, atol=1e-3)
    (_, own), (peer, other) = take_turns(lambda name: time_calls(calls[name], 0.1), calls, ROUNDS).items()
    return row(title, statistics.median(own), peer, statistics.median(other), median_ratio(own, other))


def row(title, own, peer, other, ratio):
    scale, unit = (1, "s") if own > 1 else (1e3, "ms") if own > 1e-4 else (1e6, "µs")
    return title, f"{own * scale:.3g} {unit}", f"{peer}, {other * scale:.3g} {unit}", f"{ratio:.2f}"


def tiny_call():
    x, y = torch.randn(8), torch.randn(8)
    # A function for each, or one would pay for testing the other's guards.
    own = torch.compile(lambda x, y: (x * y).relu() + 1, backend="strop")
    peer = torch.compile(lambda x, y: (x * y).relu() + 1, backend="inductor")
    yield compare(
        "a tiny function of two vectors", {"strop": lambda: own(x, y), "Inductor": lambda: peer(x, y)}
    )


def broken_model(width):
    """Eleven residual blocks in one function, with a graph break between each two."""
    blocks = nn.ModuleList(
        nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        for _ in range(11)
    )

    def forward(x, depth=0):
        x = x + blocks[depth](x)
        if depth == len(blocks) - 1:
            return x
        torch._dynamo.graph_break()
        return forward(x, depth + 1)

    return forward


def graph_breaks():
    for rows, width in ((1, 256), (32, 256), (128, 512)):
        torch._dynamo.reset()
        model, x = broken_model(width), torch.randn(rows, width)
        fast = torch.compile(model, backend="strop", dynamic=False, options={"strict": True})
        calls = {"strop": functools.partial(fast, x), "eager": functools.partial(model, x)}
        with torch._dynamo.config.patch(recompile_limit=16):
            yield compare(f"eleven MLP blocks with ten graph breaks, {rows} × {width}", calls)


def dynamic_sizes():
    import transformers

    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    dynamic = torch.compile(lambda ids: model(ids)[0], backend="strop", dynamic=True)
    dynamic(torch.randint(1000, (1, 8)))
    for length in (16, 61, 128, 384):
        ids = torch.randint(1000, (1, length))
        fixed = torch.compile(lambda ids: model(ids)[0], backend="strop", dynamic=False)
        calls = {"strop": functools.partial(dynamic, ids), "that length alone": functools.partial(fixed, ids)}
        yield compare(f"BERT-base with a dynamic length, compiled at 8 tokens and run at {length}", calls)


def first_call():
    script = f"""
import sys, time, torch, torchvision
torch.set_num_threads({THREADS})
model, x = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
with torch.no_grad():
    start = time.perf_counter()
    torch.compile(model, backend=sys.argv[1])(x)
    print(time.perf_counter() - start)
"""
    seconds = []
    for backend in ("strop", "inductor"):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"STROP_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
            command = [sys.executable, "-c", script, backend]
            seconds.append(float(subprocess.check_output(command, env=os.environ | caches)))
    own, peer = seconds
    yield row("ResNet-50's first call, on empty caches", own, "Inductor", peer, own / peer)


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    rows = [
        each for benchmark in (tiny_call, graph_breaks, dynamic_sizes, first_call) for each in benchmark()
    ]
    publish_with_machine("overheads", table(["Case", "strop", "Against", "Ratio of times"], rows))
