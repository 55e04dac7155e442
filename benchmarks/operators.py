"""Single operators beside their peers, the worst first. With arguments, it writes no docs.

Each case runs through torch.compile. A share of them also runs in each other way: through strop.compile, with
its gradients, and as an ONNX file beside ONNX Runtime.
"""

import argparse
import collections
import io
import logging
import re
import statistics
import sys
import warnings
import zlib

import precision_zoo
import strop
import torch
from figures import THREADS, publish_with_machine, table
from operator_cases import cases
from strop._cli.bench.turns import keep_freed_memory, take_turns, time_calls
from torch.utils._pytree import tree_leaves

TURNS = 3
TURN_SECONDS = 0.025
SECONDS_TO_SETTLE = 0.03  # for ONNX Runtime's threads to stop spinning
SECONDS_TO_SPREAD = 3  # for the system to give each of PyTorch's threads a core
NOISE = 0.05


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def compiled(module, backend="strop"):
    options = {"strict": True} if backend == "strop" else None
    return torch.compile(module, backend=backend, fullgraph=True, dynamic=False, options=options)


def through_compile(module, inputs):
    return [lambda f=f: f(*inputs) for f in (compiled(module), module)]


def against_inductor(module, inputs):
    return [lambda f=f: f(*inputs) for f in (compiled(module), module, compiled(module, "inductor"))]


def directly(module, inputs):
    return [lambda f=f: f(*inputs) for f in (strop.compile(module, tuple(inputs), dynamic=False), module)]


def backward(module, inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
    weights = torch.randn_like(tree_leaves(module(*inputs))[0].float())

    @torch.enable_grad()
    def step(function):
        result = tree_leaves(function(*inputs))[0]
        return torch.autograd.grad(result, leaves, weights.to(result.dtype), allow_unused=True)

    has_gradient = leaves and module.function is not torch.floor_divide
    return [lambda f=f: step(f) for f in (compiled(module), module)] if has_gradient else None


def as_onnx(module, inputs):
    """None if PyTorch cannot export it, or ONNX Runtime has no kernel for it."""
    if any(x.dtype == torch.bfloat16 for x in inputs):
        return None
    feeds, file = {f"x{i}": x.contiguous().numpy() for i, x in enumerate(inputs)}, io.BytesIO()
    try:
        torch.onnx.export(
            module, tuple(inputs), file, input_names=list(feeds), dynamo=False, opset_version=18
        )
        peer = precision_zoo.in_onnx_runtime(file.getvalue(), THREADS)
    except Exception as error:  # noqa: BLE001 - it is shown
        print(f"no ONNX: {str(error).splitlines()[0][:100]}", file=sys.stderr)
        return None
    own = strop.compile(file.getvalue(), feeds, threads=THREADS)
    return [lambda f=f: f(**feeds) for f in (own, peer)]


WAYS = {
    "torch.compile": (through_compile, 1),
    "strop.compile": (directly, 8),
    "gradients": (backward, 4),
    "ONNX": (as_onnx, 4),
    "Inductor": (against_inductor, 12),
}
"""Each gives strop's call and then its peers'. One case in that many takes it."""


def require_close(got, expected):
    for a, b in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        if b is None:
            continue
        allowed = 3e-2 if b.itemsize == 2 else 1e-3
        a, b = (torch.as_tensor(x).double().nan_to_num(0, 0, 0) for x in (a, b))
        if (a - b).norm() > allowed * b.norm() + 1e-3:
            raise ValueError(f"wrong by {(a - b).norm() / b.norm():.1e}")


@torch.no_grad()
def measure(case, way):
    """The speed-up over the fastest peer, and strop's seconds. Each side's best turn counts."""
    torch.manual_seed(0)
    torch.compiler.reset()
    function, inputs = case.build()
    calls = WAYS[way][0](Wrapped(function).eval(), inputs)
    if calls is None:
        return None
    own, expected, *_ = (call() for call in calls)
    require_close(own, expected)
    turns = take_turns(
        lambda call: time_calls(call, TURN_SECONDS), calls, TURNS, pause=SECONDS_TO_SETTLE * (way == "ONNX")
    )
    own, *peers = map(min, turns.values())
    return min(peers) / own, own


def summary(results, key):
    groups = collections.defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    for title, group in groups.items():
        ratios, (worst, _, name, *_) = [ratio for ratio, *_ in group], min(group)
        slower = sum(ratio < 1 - NOISE for ratio in ratios)
        yield [
            title,
            len(group),
            f"{statistics.geometric_mean(ratios):.2f}×",
            slower,
            f"{worst:.2f}×: {name}",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for 'family: name'")
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument(
        "--seed", type=int, default=0, help="for the sizes, and for which cases take which way"
    )
    arguments = parser.parse_args()
    time_calls(torch.ones(1 << 20).exp, SECONDS_TO_SPREAD)
    results, failures = [], []
    for name, case in cases(arguments.seed).items():
        for way in arguments.ways.split(","):
            is_drawn = zlib.crc32(f"{name}{way}{arguments.seed}".encode()) % WAYS[way][1] == 0
            if not re.search(arguments.only, f"{case.family}: {name}") or not (is_drawn or arguments.only):
                continue
            try:
                if measured := measure(case, way):
                    results.append((*measured, name, way, case.family))
                    print(f"{measured[0]:6.2f}× {name}, {way}", file=sys.stderr, flush=True)
            except Exception as error:  # noqa: BLE001 - it is shown, and the run fails
                failures.append(f"{name}, {way}: {' '.join(str(error).split())[:300]}")
    for ratio, seconds, name, way, _ in sorted(results):
        print(f"{ratio:6.2f}× {seconds * 1e3:9.3f} ms  {name}, {way}")
    plain = [result for result in results if result[3] == "torch.compile"]
    rows = [*summary(plain, lambda result: result[4]), *summary(results, lambda result: f"**{result[3]}**")]
    text = table(["Family or way", "Cases", "Geometric mean", "Slower", "The worst"], rows)
    print(text) if sys.argv[1:] else publish_with_machine("operators", text)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    keep_freed_memory()
    torch._C._jit_set_onnx_log_output_stream("stderr")
    torch.set_num_threads(THREADS)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    main()
