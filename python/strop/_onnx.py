"""ONNX models. Neither PyTorch nor the `onnx` package is needed."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from strop import _core, _gpu_memory, _profile, _report, _stats
from strop._calls import Allocate, Outputs, views_of
from strop._compiled import CompiledModel, in_order
from strop._errors import Error, InputError
from strop._files import is_artifact
from strop._gpu_check import verify_outputs
from strop._options import Options
from strop._precision import read_batches
from strop._progress import tuning_progress
from strop._random_inputs import Spec, generate
from strop._tensors import LARGEST_WIDE_SIZE, Port, has_torch_threads, is_torch

Shapes = Mapping[str, Sequence[int]]


class Declaration(NamedTuple):
    """An input or output, as the file has it."""

    name: str
    dtype: str
    shape: list[int | str | None]
    is_sequence: bool
    is_optional: bool


def _checked(shapes: Shapes) -> dict[str, list[int]]:
    checked = {name: [int(size) for size in shape] for name, shape in shapes.items()}
    for name, shape in checked.items():
        if not all(0 <= size <= LARGEST_WIDE_SIZE for size in shape):
            raise InputError(
                f"input '{name}' cannot have shape {shape}: a size is from 0 to {LARGEST_WIDE_SIZE}"
            )
    return checked


class Source:
    """A model that has been read, from a path, bytes or a ModelProto."""

    def __init__(
        self, model: Any, fixed: Shapes, typical: Shapes, named: Mapping[str, int] | None = None
    ) -> None:
        shapes = _checked(fixed), _checked(typical)
        if isinstance(model, str | os.PathLike):
            if is_artifact(model):
                raise Error(f"{os.fsdecode(model)} is compiled already: open it with strop.load")
            self.core = _core.open_onnx_file(os.fsencode(model), shapes[0], shapes[1], dict(named or {}))
        elif isinstance(model, bytes | bytearray | memoryview) or hasattr(model, "SerializeToString"):
            data = model.SerializeToString() if hasattr(model, "SerializeToString") else bytes(model)
            self.core = _core.open_onnx_bytes(data, shapes[0], shapes[1], dict(named or {}))
        else:
            raise TypeError(f"an ONNX model is a path, bytes or a ModelProto, not a {type(model).__name__}")
        declared = {item[0]: Declaration(*item) for item in self.core.inputs()}
        self.inputs = [declared[name] for name, _, has_default in self.core.arguments() if not has_default]
        self.overridable = [declared[name] for name, _, has_default in self.core.arguments() if has_default]
        self.outputs = [Declaration(*item) for item in self.core.outputs()]

    def set_shapes(self, fixed: Shapes, typical: Shapes) -> None:
        """As if it had been read with these, which would read all of its weights again."""
        self.core.set_shapes(_checked(fixed), _checked(typical))

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A value or None for each input and then each overridable initializer."""
        named = dict(kwargs)
        overrides = [named.pop(declared.name, None) for declared in self.overridable]
        for declared in self.inputs[len(args) :]:
            if declared.is_optional:
                named.setdefault(declared.name, None)
        return [*in_order([declared.name for declared in self.inputs], args, named), *overrides]

    def specs(self) -> dict[str, Spec]:
        """For generating the inputs, with the ranges that the graph shows."""
        limits = self.core.index_limits()
        return {
            name: Spec(shape, declared.dtype, high=limits.get(name), is_index=name in limits)
            for declared, (name, shape, _) in zip(self.inputs, self.core.arguments(), strict=False)
        }


class OnnxProgram:
    """Takes a value or None for each input and then each overridable initializer, from any thread."""

    def __init__(self, source: Source, options: Options, examples: Sequence[Any] = ()) -> None:
        if options.dynamic not in (None, True):
            raise ValueError(
                "option 'dynamic' is for PyTorch models: "
                "an ONNX file's named dimensions are free already, and 'shapes' fixes them"
            )
        if options.verify and not options.is_for_gpu:
            raise ValueError(
                "option 'verify' compares with PyTorch, so it is for PyTorch models, or for a GPU"
            )
        self._is_unverified = options.verifies
        if options.disallowed_ops:
            raise ValueError("option 'disallowed_ops' leaves operators to PyTorch, so it is for its models")
        self.source = source
        self._ports = [
            (Port(d.name, d.dtype, None), d.is_sequence) for d in source.inputs + source.overridable
        ]
        self._session = _core.OnnxSession(
            source.core,
            options.for_core(any(map(is_torch, examples)) and has_torch_threads()),
            lambda from_cache: _stats.count(compilations=1, cache_hits=from_cache),
        )
        if options.is_for_gpu:
            _gpu_memory.free_after(self._session)
        self._calibration = self._calibrate(options, examples) if options.calibrates else None
        if options.tune and not examples:
            made = [generate(*item) for item in source.specs().items()]
            examples = [[x] if d.is_sequence else x for d, x in zip(source.inputs, made, strict=True)]
            examples += [None] * len(source.overridable)
        copies: list[Any] = []
        views = views_of(examples, self._ports, copies) if examples else []
        with tuning_progress() if options.tuning else contextlib.nullcontext() as report:
            self._session.prepare(views, options.tuning._for_core() if options.tuning else None, report)

    def _calibrate(self, options: Options, examples: Sequence[Any]) -> _core.Calibration:
        copies: list[Any] = []
        if options.calibration is None and not examples:
            raise ValueError("precision auto needs real inputs to measure its error on: pass 'calibration'")
        batches = [] if options.calibration is None else read_batches(options.calibration)
        calls = [] if batches else [views_of(examples, self._ports, copies)]
        for number, batch in enumerate(batches):
            try:
                calls.append(views_of(self.source.in_order(*batch), self._ports, copies))
            except InputError as error:
                raise InputError(f"calibration batch {number}: {error}") from error
        return self._session.calibrate(calls, options.calibration_request)

    @property
    def core(self) -> _core.CompiledFlow:
        """The variant that was last used."""
        variant = self._session.latest()
        if variant is None:
            raise Error("the model's inputs decide its ranks or axes, so it is compiled by its first call")
        return variant

    def __call__(
        self,
        inputs: Sequence[Any],
        as_torch: bool,
        allocate: Allocate | None = None,
        poll: Callable[[], None] | None = None,
        donated: Iterable[int] = (),
    ) -> list[Any]:
        """`poll` is called now and then during a long loop, and may raise. `allocate` may give an input that
        is `donated`."""
        copies: list[Any] = []
        outputs = Outputs(len(self.source.outputs), as_torch, allocate)
        views = views_of(inputs, self._ports, copies)
        for position in donated:
            views[position] = (*views[position], "donated")
        results = outputs.values(self._session.run(views, outputs.allocate, poll, outputs.openmp))
        if self._is_unverified and not donated:  # which are gone by now
            reference = OnnxProgram(self.source, Options())
            verify_outputs(
                [each.name for each in self.source.outputs],
                inputs,
                results,
                lambda given: reference(given, as_torch, poll=poll),
            )
            self._is_unverified = False
        return results

    def record(self, inputs: Sequence[Any], as_torch: bool) -> _core.Recording:
        copies: list[Any] = []
        outputs = Outputs(len(self.source.outputs), as_torch)
        return self._session.record(views_of(inputs, self._ports, copies), outputs.allocate, outputs.openmp)

    def cover(self, inputs: Sequence[Any]) -> None:
        """Compile all that this call needs, if there is one, and then the usual call."""
        copies: list[Any] = []
        if inputs:
            self._session.cover(views_of(inputs, self._ports, copies))
        self._session.prepare([], None, None)

    def add_to(self, package: _core.Package, explanation: str) -> None:
        self._session.add_to(package, explanation)

    def layer_of(self, operator: str) -> str:
        return operator

    def explain(self) -> _report.Explanation:
        return _report.explain([self], (), outline=self.core.outline(), calibration=self._calibration)


class OnnxModel(CompiledModel):
    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options) -> None:
        self._source = Source(model, options.shapes or {}, {})
        examples = self._source.in_order(args, kwargs) if args or kwargs else []
        if examples:
            pairs = zip(self._source.inputs, examples, strict=False)
            typical = {d.name: x.shape for d, x in pairs if hasattr(x, "shape") and not d.is_sequence}
            self._source.set_shapes(options.shapes or {}, typical)
        self._program = OnnxProgram(self._source, options, examples)
        self._programs, self._examples, self._runner = [self._program], examples, options.connected
        self._tuning = self._program.core.tuning if options.tune else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._source.in_order(args, kwargs)
        outputs = self._program(inputs, any(map(is_torch, inputs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def explain(self) -> _report.Explanation:
        return self._program.explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> _profile.Profile:
        inputs = self._source.in_order(args, kwargs)
        return _profile.profile([(self._program, inputs)], any(map(is_torch, inputs)), runner=self._runner)

    def _add_to(self, package: _core.Package) -> None:
        self._program.cover(self._examples)
        self._program.add_to(package, self._explanation_as_json())
