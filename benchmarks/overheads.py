"""What torch.compile costs under strop: for each call, for each graph break, for free sizes, and at first."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn

ROUNDS = 30
THREADS = 2


def compare(title, calls, seconds_per_turn=0.1):
    """The calls take turns. Each ratio is the median of the rounds' own, to the last call."""
    repeats = {}
    for name, call in calls.items():
        torch.testing.assert_close(call(), list(calls.values())[-1](), rtol=1e-3, atol=1e-3)
        start = time.perf_counter()
        call(), call(), call()
        repeats[name] = max(1, round(3 * seconds_per_turn / (time.perf_counter() - start)))
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            times[name].append((time.perf_counter() - start) / repeats[name])
    print(title)
    for name, own in times.items():
        ratio = statistics.median(a / b for a, b in zip(own, list(times.values())[-1], strict=True))
        print(f"  {name:10} {statistics.median(own) * 1e6:10.1f} us  {ratio:.2f}x the time of the last")


def tiny_call():
    x, y = torch.randn(8), torch.randn(8)
    # A function for each, or one would pay for testing the other's guards.
    own = torch.compile(lambda x, y: (x * y).relu() + 1, backend="strop")
    peer = torch.compile(lambda x, y: (x * y).relu() + 1, backend="inductor")
    compare("A tiny function", {"strop": lambda: own(x, y), "inductor": lambda: peer(x, y)})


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
            compare(f"Ten graph breaks, {rows} rows of {width}", calls)


def free_sizes():
    import transformers

    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    free = torch.compile(lambda ids: model(ids)[0], backend="strop", dynamic=True)
    free(torch.randint(1000, (1, 8)))
    for length in (16, 61, 128, 384):
        ids = torch.randint(1000, (1, length))
        fixed = torch.compile(lambda ids: model(ids)[0], backend="strop", dynamic=False)
        calls = {"dynamic": functools.partial(free, ids), "static": functools.partial(fixed, ids)}
        compare(f"BERT-base at {length} tokens; the dynamic program was compiled at 8", calls)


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
    print("ResNet-50's first call, on empty caches")
    for backend in ("strop", "inductor"):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"STROP_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
            seconds = subprocess.check_output(
                [sys.executable, "-c", script, backend], env=os.environ | caches
            )
        print(f"  {backend:10} {float(seconds):10.1f} s")


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    for benchmark in (tiny_call, graph_breaks, free_sizes, first_call):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
