"""`InferenceSession`, and `IOBinding`, which binds its inputs and outputs once."""

import copy
import dataclasses
import difflib
import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from strop._calls import Allocate
from strop._errors import Error, InputError, warn
from strop._onnx import Declaration, OnnxProgram, Source
from strop._options import OPTION_NAMES, parse_options
from strop._report import Explanation
from strop._tensors import dtype_name, numpy_type
from strop.onnx._settings import PROVIDER, RunOptions, SessionOptions, latest_seed, warn_of_ignored_settings
from strop.onnx._values import OrtValue, array_at, require_cpu, tensor_type


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    version: int
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""


def _node_arg(declared: Declaration, fixed: Mapping[Any, int]) -> NodeArg:
    text = tensor_type(declared.dtype)
    text = f"seq({text})" if declared.is_sequence else text
    shape = [] if declared.is_sequence else [fixed.get(size, size) for size in declared.shape]
    return NodeArg(declared.name, f"optional({text})" if declared.is_optional else text, shape)


def _as_array(declared: Declaration, value: Any) -> Any:
    """Lists of numbers become arrays of the input's type."""
    if isinstance(value, OrtValue):
        return value.numpy()
    if not isinstance(value, list | tuple):
        return value
    if declared.is_sequence:
        return [_as_array(declared._replace(is_sequence=False), element) for element in value]
    try:
        return np.array(value, numpy_type(declared.dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"input '{declared.name}' is a list that is no {declared.dtype} array: {error}"
        ) from error


def _own_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime ignores keywords that it does not know, and libraries pass it all that they have."""
    for name in keywords.keys() - OPTION_NAMES:
        for close in difflib.get_close_matches(name, OPTION_NAMES, n=1, cutoff=0.8):
            warn(f"strop has no option '{name}', and ignores it: did you mean '{close}'?")
    return {name: value for name, value in keywords.items() if name in OPTION_NAMES}


class InferenceSession:
    """A compiled ONNX model, with ONNX Runtime's methods. It also takes the options of `strop.compile`."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._settings = sess_options or SessionOptions()
        warn_of_ignored_settings(self._settings, providers)
        own = _own_options(kwargs)
        if self._settings.intra_op_num_threads > 0:
            own.setdefault("threads", self._settings.intra_op_num_threads)
        options = parse_options(own)
        # ONNX Runtime's own SessionOptions serve too, but do not tell their overrides.
        self._dimensions = dict(getattr(self._settings, "_dimensions", {}))
        self._source = Source(path_or_bytes, options.shapes or {}, {}, self._dimensions)
        for seed in latest_seed:
            self._source.core.set_seed(seed)
        self._program = OnnxProgram(self._source, options)
        self._arguments = self._source.inputs + self._source.overridable
        self._inputs = {declared.name: i for i, declared in enumerate(self._arguments)}
        self._outputs = {declared.name: i for i, declared in enumerate(self._source.outputs)}

    def _input_position(self, name: str) -> int:
        if name not in self._inputs:
            known = ", ".join(declared.name for declared in self._source.inputs)
            raise InputError(f"there is no input '{name}'; the inputs are {known}")
        return self._inputs[name]

    def _output_position(self, name: str) -> int:
        if name not in self._outputs:
            raise InputError(f"there is no output '{name}'; the outputs are {', '.join(self._outputs)}")
        return self._outputs[name]

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        options: RunOptions | None,
        allocate: Allocate | None,
        donated: Iterable[str] = (),
    ) -> list[Any]:
        if isinstance(names, str) or not isinstance(feeds, Mapping):
            raise TypeError("run takes a list of output names or None, and then a dict of inputs by name")
        wanted = [self._output_position(name) for name in names or ()]
        inputs: list[Any] = [None] * len(self._arguments)
        for name, value in feeds.items():
            position = self._input_position(name)
            inputs[position] = _as_array(self._arguments[position], value)
        # Not a method call, so that ONNX Runtime's own RunOptions serve too.
        poll = None if options is None else lambda: RunOptions._poll(options)
        if poll:
            poll()
        outputs = self._program(inputs, False, allocate, poll, list(map(self._input_position, donated)))
        if len(set(wanted)) < len(wanted):  # an output that is named twice comes as two arrays
            return [copy.deepcopy(outputs[position]) for position in wanted]
        return [outputs[position] for position in wanted] if wanted else outputs

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them."""
        return self._run(output_names, input_feed, run_options, None)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """On another thread, `callback` gets the outputs, `user_data`, and the text of any error."""

        def run(feeds: Mapping[str, Any]) -> None:
            try:
                outputs, error = self.run(output_names, feeds, run_options), ""
            except Exception as raised:  # noqa: BLE001 - the callback gets it
                outputs, error = [], str(raised)
            callback(outputs, user_data, error)

        threading.Thread(target=run, args=(dict(input_feed),)).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> "IOBinding":
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: "IOBinding", run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise InputError("the binding belongs to another session")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(declared, self._dimensions) for declared in self._source.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(declared, self._dimensions) for declared in self._inferred_outputs]

    @functools.cached_property
    def _inferred_outputs(self) -> list[Declaration]:
        return [Declaration(*item) for item in self._source.core.inferred_outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(declared, self._dimensions) for declared in self._source.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        texts, custom, version = self._source.core.metadata()
        return ModelMetadata(custom, version, **texts)

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        warn_of_ignored_settings(SessionOptions(), providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The profile's path, which is empty because none is written."""
        return ""

    def explain(self) -> Explanation:
        """List the kernels, and say which parts are dynamic."""
        return self._program.explain()


def _arrays_in(value: Any) -> list[Any]:
    """Whatever memory a bound value has. Numbers in a list are copied before they are read."""
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays_in(item)]
    if isinstance(value, OrtValue):
        return _arrays_in(value.numpy())
    return [value] if hasattr(value, "shape") else []


def _require_fit(name: str, result: Any, target: Any) -> None:
    is_tensor = isinstance(result, np.ndarray)
    if not is_tensor or (result.dtype, result.shape) != (target.dtype, target.shape):
        made = f"{result.dtype}{list(result.shape)}" if is_tensor else "no tensor"
        raise InputError(f"output '{name}' is {made}, but is bound to {target.dtype}{list(target.shape)}")


def _is_same_array(given: Any, target: Any) -> bool:
    return isinstance(given, np.ndarray) and given.__array_interface__ == target.__array_interface__


class IOBinding:
    """For `run_with_iobinding`. An output's target is an array, or None for a new one."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}
        self._results: list[Any] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._session._input_position(name)  # which refuses an unknown name
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(name, buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run makes a new array."""
        require_cpu(device_type)
        self._bind_target(
            name, None if buffer_ptr is None else array_at(name, buffer_ptr, element_type, shape)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue.numpy())

    def _bind_target(self, name: str, array: Any) -> None:
        self._session._output_position(name)  # which refuses an unknown name
        if array is not None and not array.flags.writeable:
            raise InputError(f"output '{name}' is bound to an array that is read-only")
        self._targets[name] = array
        self._results = None

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise Error("there are no outputs yet: bind them, and call run_with_iobinding")
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if output.numpy() is None else output.numpy().copy() for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """On a CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _shared_with(self, name: str) -> list[str] | None:
        """None if kernels cannot write to this output's target. Otherwise the input that it replaces, if
        any."""
        target = self._targets[name]
        same = [key for key, x in self._inputs.items() if _is_same_array(x, target)][:1]
        others = [x for key, x in self._inputs.items() if key not in same]
        others += [x for key, x in self._targets.items() if key != name]
        overlaps = any(np.may_share_memory(target, array) for array in _arrays_in(others))
        return same if target.flags.c_contiguous and not overlaps else None

    def _run(self, run_options: Any) -> None:
        if not self._targets:
            raise InputError("no output is bound")
        targets = {name: x for name, x in self._targets.items() if x is not None}
        shared = {name: inputs for name in targets if (inputs := self._shared_with(name)) is not None}
        direct = {self._session._output_position(name): targets[name] for name in shared}
        donated = [key for inputs in shared.values() for key in inputs]

        def allocate(number: int, dtype: str, shape: list[int]) -> Any:
            target = direct.get(number)
            fits = target is not None and (dtype_name(target), list(target.shape)) == (dtype, shape)
            return target if fits else None

        names = list(self._targets)
        results = dict(
            zip(names, self._session._run(names, self._inputs, run_options, allocate, donated), strict=True)
        )
        for name, target in targets.items():
            _require_fit(name, results[name], target)
        for name, target in targets.items():
            if results[name] is not target:
                np.copyto(target, results[name])
        self._results = list((results | targets).values())
