"""Runs PyTorch's own OpInfo samples under torch.compile, against eager."""

import functools
import math
import warnings
from typing import NamedTuple

import torch
from torch.testing._internal import common_methods_invocations as samples_module
from torch.utils import _pytree as pytree

DTYPES = (torch.float32, torch.int64, torch.bool, torch.bfloat16)
SAMPLES_PER_GRAPH = 24
# Relative and absolute. A result that misses these may be 4 times as far from the float64 one as eager is.
TOLERANCES = {torch.float32: (2e-5, 2e-5), torch.bfloat16: (1.6e-2, 1e-2), torch.float16: (2e-3, 1e-3)}
# Among equal elements, PyTorch does not say which one's position these give. The number is the
# place of the axis among their arguments.
ANY_OF_EQUALS = {"sort": 1, "argsort": 1, "topk": 2, "kthvalue": 2}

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
        ((s.input, *s.args), s.kwargs) for s in op.sample_inputs("cpu", dtype, requires_grad=requires_grad)
    ]


def in_float64(op, call):
    def widened(x):
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            return x.double()
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

    args, kwargs = pytree.tree_map(widened, call)
    return pytree.tree_leaves(op.op(*args, **kwargs))


def compare(got, expected, exact, values=True):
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
            got.double(), exact().double(), rtol=rtol, atol=atol + 4 * eagers_error, equal_nan=True
        )


class Sample:
    def __init__(self, op, number, eager_call, call):
        """Eager and strop get equal calls of their own, since an operator may write to its inputs."""
        self.op, self.number, self.eager_call, self.call = op, number, eager_call, call
        state, (args, kwargs) = torch.get_rng_state(), eager_call
        self.expected = pytree.tree_leaves(op.op(*args, **kwargs))
        self.repeatable = (
            torch.equal(state, torch.get_rng_state()) and "empty" not in op.name and "resize" not in op.name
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
        exact = functools.cache(lambda: in_float64(self.op, self.eager_call))
        for i, (a, b) in enumerate(zip(got, self.expected, strict=True)):
            if self.op.name in ANY_OF_EQUALS and i == len(got) - 1 and not self.call[1].get("stable"):
                a, b = self.elements_at(a), self.elements_at(b)
            compare(a, b, lambda i=i: exact()[i], self.repeatable)
        for a, b in zip(*map(pytree.tree_leaves, (self.call, self.eager_call)), strict=True):
            if isinstance(a, torch.Tensor):
                compare(a, b, lambda b=b: b, self.repeatable)


def samples_of(op, dtype, most_samples, requires_grad=False):
    """All of them, or at most that many at even steps."""
    pairs = list(zip(calls_of(op, dtype, requires_grad), calls_of(op, dtype, requires_grad), strict=True))
    step = math.ceil(len(pairs) / most_samples) if most_samples and pairs else 1
    return [Sample(op, number, *pairs[number]) for number in range(0, len(pairs), step)]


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


def gradients_of(results, calls):
    """The gradients of a random combination of the results, by the inputs."""

    def differentiable(tree):
        return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]

    results, generator = differentiable(results), torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    if not results:
        return ()
    return torch.autograd.grad(results, differentiable(calls), weights, materialize_grads=True)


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
