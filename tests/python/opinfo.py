"""Runs PyTorch's own OpInfo samples under torch.compile, against eager."""

import contextlib
import functools
import itertools
import math
import warnings
from typing import NamedTuple

import torch
from strop._options import Options
from strop._torch.partition import Partition
from strop._torch.sizes import Symbols
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal import common_methods_invocations as samples_module
from torch.utils import _pytree as pytree

DTYPES = (torch.float32, torch.int64, torch.bool, torch.bfloat16)
SAMPLES_PER_GRAPH = 24
LAYOUTS = ("channels last", None, "transposed", "mixed")
# Relative and absolute. A result that misses these may be 4 times as far from the float64 one as eager is.
TOLERANCES = {torch.float32: (2e-5, 2e-5), torch.bfloat16: (1.6e-2, 1e-2), torch.float16: (2e-3, 1e-3)}
TOLERANCES[torch.complex64] = TOLERANCES[torch.float32]
# One rounding of the inputs moves some results by this many times the relative tolerance.
ILL_CONDITIONED = {"nn.functional.multi_head_attention_forward": 4}
# Among equal elements, PyTorch does not say which one's position these give. The number is the
# place of the axis among their arguments.
ANY_OF_EQUALS = {"sort": 1, "argsort": 1, "topk": 2, "kthvalue": 2, "mode": 1}
# Their arguments suit only one layout. With another, the attention kernel reads whatever lies in memory.
OF_ONE_LAYOUT = ("as_strided", "flash_attention_for_cpu")

device = "cpu"
"""Of the samples."""

# Seeding inside a compiled function would break its graph.
samples_module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Outcome(NamedTuple):
    status: str
    """compiles, falls back, wrong, or unrepeatable: it compiles, but to random or uninitialised numbers"""
    detail: str = ""


def name_of(op):
    return op.name + (f".{op.variant_test_name}" if op.variant_test_name else "")


def operators(dtype):
    """The jiterator's operators claim to support the CPU, but eager refuses them without a GPU."""
    return [
        op
        for op in samples_module.op_db
        if dtype in op.supported_dtypes("cpu") and "jiterator" not in op.name
    ]


def calls_of(op, dtype, requires_grad):
    torch.manual_seed(0)
    return [
        ((s.input, *s.args), s.kwargs) for s in op.sample_inputs(device, dtype, requires_grad=requires_grad)
    ]


def laid_out(call, layout):
    """The call with its tensors' axes in another order in memory. "mixed" moves only the first's."""
    count = itertools.count()

    def moved(x):
        if x.layout != torch.strided:
            return x
        if x.ndim < 2 or (next(count) > 0 and layout == "mixed"):
            return x.detach().clone().requires_grad_(x.requires_grad)
        axes = list(range(x.ndim))
        order = (
            [*axes[:-2], axes[-1], axes[-2]] if layout == "transposed" or x.ndim == 2 else [0, *axes[2:], 1]
        )
        copy = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x.detach())
        return copy.requires_grad_(x.requires_grad)

    return call if layout is None else pytree.tree_map_only(torch.Tensor, moved, call)


def strides_in(tree):
    """Those of axes of size 1, and of empty tensors, change nothing that a program can do."""
    return [
        [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
        for x in pytree.tree_leaves(tree)
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel() > 0
    ]


def in_float64(op, call):
    def widened(x):
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            return x.double()
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

    args, kwargs = pytree.tree_map(widened, call)
    return pytree.tree_leaves(op.op(*args, **kwargs))


def compare(got, expected, exact, values=True, slack=1):
    """`exact` computes the result in float64, if that is needed. Without `values`, only the form counts."""
    if not isinstance(expected, torch.Tensor):
        assert repr(got) == repr(expected)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if not values:
        return
    rtol, atol = TOLERANCES.get(expected.dtype, (None, None))
    try:
        torch.testing.assert_close(got, expected, rtol=rtol, atol=atol, equal_nan=True)
    except AssertionError:
        if not expected.is_floating_point():
            raise
        eagers_error = (expected - exact()).nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(
            got.double(),
            exact().double(),
            rtol=rtol and slack * rtol,
            atol=atol + 4 * eagers_error,
            equal_nan=True,
        )


def random_state():
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])])


class Sample:
    def __init__(self, op, number, eager_call, call):
        """Eager and strop get equal calls of their own, since an operator may write to its inputs."""
        self.op, self.number, self.eager_call, self.call = op, number, eager_call, call
        state, (args, kwargs) = random_state(), eager_call
        self.expected = pytree.tree_leaves(op.op(*args, **kwargs))
        self.repeatable = (
            torch.equal(state, random_state()) and "empty" not in op.name and "resize" not in op.name
        )

    def elements_at(self, positions):
        (args, kwargs), place = self.call, ANY_OF_EQUALS[self.op.name]
        axis = args[place] if place < len(args) else kwargs.get("dim", -1)
        return args[0].gather(
            axis, positions if positions.ndim == args[0].ndim else positions.unsqueeze(axis)
        )

    def check(self, result):
        got = pytree.tree_leaves(result)
        assert len(got) == len(self.expected)
        is_traced_otherwise = self.op.name.startswith("fft.") and torch.__version__ < "2.13"
        assert is_traced_otherwise or strides_in(got) == strides_in(self.expected), (
            f"strides {strides_in(got)}, not {strides_in(self.expected)}"
        )
        exact = functools.cache(lambda: in_float64(self.op, self.eager_call))
        for i, (a, b) in enumerate(zip(got, self.expected, strict=True)):
            if self.op.name in ANY_OF_EQUALS and i == len(got) - 1 and not self.call[1].get("stable"):
                a, b = self.elements_at(a), self.elements_at(b)
            compare(a, b, lambda i=i: exact()[i], self.repeatable, ILL_CONDITIONED.get(self.op.name, 1))
        for a, b in zip(*map(pytree.tree_leaves, (self.call, self.eager_call)), strict=True):
            if isinstance(a, torch.Tensor):
                compare(a, b, lambda b=b: b, self.repeatable)


def samples_of(op, dtype, most_samples, requires_grad=False):
    """At most that many at even steps, in the layouts by turns. Or all, float32's in each layout."""
    pairs = list(zip(calls_of(op, dtype, requires_grad), calls_of(op, dtype, requires_grad), strict=True))
    step = math.ceil(len(pairs) / most_samples) if most_samples and pairs else 1
    samples = []
    for turn, number in enumerate(range(0, len(pairs), step)):
        calls, moved = pairs[number], []
        layouts = (
            [LAYOUTS[turn % len(LAYOUTS)]] if most_samples else LAYOUTS if dtype == torch.float32 else []
        )
        seen = [strides_in(calls[0])]
        for layout in [] if any(name in op.name for name in OF_ONE_LAYOUT) else layouts:
            others = [laid_out(call, layout) for call in calls]
            if strides_in(others[0]) not in seen:
                seen.append(strides_in(others[0]))
                with contextlib.suppress(RuntimeError):  # eager refuses the layout, as `view` may
                    sample = Sample(op, f"{number}, {layout}", *others)
                    gradients_of(sample.expected, sample.eager_call)
                    moved.append(sample)
        samples += moved if most_samples and moved else [Sample(op, number, *calls), *moved]
    return samples


def groups_of(samples):
    """Each group shares a graph, which saves most of Dynamo's time."""
    return [samples[start : start + SAMPLES_PER_GRAPH] for start in range(0, len(samples), SAMPLES_PER_GRAPH)]


def run(op, samples, strict, **options):
    function = op.op

    def all_of(calls):
        return [function(*args, **kwargs) for args, kwargs in calls]

    torch._dynamo.reset()
    fast = torch.compile(all_of, backend="strop", fullgraph=strict, options=options | {"strict": strict})
    return fast([sample.call for sample in samples])


def first_line(error):
    error = getattr(error, "inner_exception", error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


@torch.no_grad()
def sweep(op, dtype, most_samples=None, **options):
    """An operator compiles only if every sample does, in one graph and with strict=True."""
    with warnings.catch_warnings(action="ignore"):
        samples = samples_of(op, dtype, most_samples)
        refusal = None if samples else "it has no samples"
        for group in groups_of(samples):
            try:
                results = None if refusal else run(op, group, strict=True, **options)
            except (torch._dynamo.exc.TorchDynamoException, RuntimeError) as error:
                results, refusal = None, first_line(error)
            sample = group[0]  # it takes the blame if the whole group fails
            try:
                results = results or run(op, group, strict=False, **options)
                for sample, result in zip(group, results, strict=True):
                    sample.check(result)
            except (AssertionError, RuntimeError) as error:
                return Outcome("wrong", f"sample {sample.number}: {first_line(error)}")
    if refusal:
        return Outcome("falls back", refusal)
    return Outcome("compiles" if all(sample.repeatable for sample in samples) else "unrepeatable")


@torch.no_grad()
def compiles_one_sample(op):
    """Whether the middle one of its float32 samples runs wholly in compiled code. It spares Dynamo's time."""
    calls = calls_of(op, torch.float32, False)
    if not calls:
        return False
    leaves, structure = pytree.tree_flatten(calls[len(calls) // 2])
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def function(*inputs):
        given = iter(inputs)
        args, kwargs = structure.unflatten(
            [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        )
        return pytree.tree_leaves(op.op(*args, **kwargs))

    try:
        with warnings.catch_warnings(action="ignore"):
            module = make_fx(torch.func.functionalize(function), tracing_mode="fake")(*tensors)
            partition = Partition(module, Symbols(module.graph), (), Options(), live=False)
            partition.module(*tensors)
    except RuntimeError:
        return False
    return not partition.fallbacks


def gradients_of(results, calls):
    """The gradients of a random combination of the results, by the inputs."""

    def differentiable(tree):
        return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]

    results, generator = differentiable(results), torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).to(x) for x in results]
    if not results:
        return ()
    return torch.autograd.grad(
        results, differentiable(calls), weights, materialize_grads=True, retain_graph=True
    )


def check_gradients(op, group, got):
    calls = [sample.eager_call for sample in group]
    expected = gradients_of([sample.expected for sample in group], calls)
    exact = functools.cache(lambda: gradients_of([in_float64(op, call) for call in calls], calls))
    for i, (a, b) in enumerate(zip(got, expected, strict=True)):
        compare(a, b, lambda i=i: exact()[i])


def sweep_gradients(op, most_samples=None):
    """As `sweep`, for the gradients in float32."""
    with warnings.catch_warnings(action="ignore"):
        samples = samples_of(op, torch.float32, most_samples, requires_grad=True)
        if not all(sample.repeatable for sample in samples):
            return Outcome("unrepeatable")
        for group in groups_of(samples):
            try:
                got = gradients_of(run(op, group, strict=True), [sample.call for sample in group])
            except RuntimeError as error:
                return Outcome("falls back", first_line(error))
            try:
                check_gradients(op, group, got)
            except AssertionError as error:
                return Outcome("wrong", first_line(error))
    return Outcome("compiles")
