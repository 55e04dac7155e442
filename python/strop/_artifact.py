"""`strop.load`."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from strop import _core, _gpu_memory, _report
from strop._calls import Outputs, views_of
from strop._compiled import CompiledModel, in_order, package_of
from strop._errors import Error
from strop._generator import Generator
from strop._nesting import assemble, take_apart
from strop._options import require_threads
from strop._runner import connect
from strop._tensors import Port, is_torch


def terminal_text(terminal: _core.Terminal) -> str:
    """As in "x: float32[batch, 3]"."""
    sizes = zip(terminal.shape or (), terminal.size_names, strict=False)
    shape = ", ".join(str(size) if size >= 0 else _report.printable(name) or "?" for size, name in sizes)
    kind = f"{terminal.dtype}[{'...' if terminal.shape is None else shape}]"
    form = "optional " * terminal.is_optional + "list of " * terminal.is_sequence
    return f"{_report.printable(terminal.name)}: {form}{kind}"


def summary_of(description: _core.Description) -> tuple[dict[str, Any], list[str]]:
    """What an artifact is, as facts and as lines."""
    sides = {"input": description.interface.inputs, "output": description.interface.outputs}
    facts = {"targets": description.targets, "producer": description.producer} | {
        f"{side}s": [{"name": t.name, "dtype": t.dtype, "shape": t.shape} for t in terminals]
        for side, terminals in sides.items()
    }
    return facts, [f"{side} {terminal_text(t)}" for side, terminals in sides.items() for t in terminals]


def explanation_of(description: _core.Description) -> _report.Explanation:
    """One that was built from C++ has no list of its kernels."""
    stored = json.loads(description.explanation or '{"text": "", "facts": {"kernels": [], "fallbacks": []}}')
    facts, lines = summary_of(description)
    title = f"An artifact of strop {description.producer} for {', '.join(description.targets)}."
    own = {"target": description.target, "threads": description.threads}
    return _report.Explanation.of(
        "\n".join([title, *lines, stored["text"]]).rstrip(), stored["facts"] | own | facts
    )


class LoadedModel(CompiledModel):
    """A `flat` one takes and gives only tensors, as from C."""

    def __init__(self, core: _core.Loaded, runner: _core.Runner | None, flat: bool = False) -> None:
        self._core, self._runner, self._programs = core, runner, []
        if _core.is_gpu_name(core.description.target):
            _gpu_memory.free_after(core)
        interface = core.description.interface
        self._inputs, self._output_count = interface.inputs, len(interface.outputs)
        self._names = [terminal.name for terminal in self._inputs]
        self._ports = [(Port(t.name, t.dtype, None), t.is_sequence) for t in self._inputs]
        self._nesting = json.loads(interface.nesting) if interface.nesting and not flat else None

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if self._nesting is None:
            if len(args) == len(self._names) and not kwargs:
                return args
            absent = {t.name: None for t in self._inputs[len(args) :] if t.is_optional}
            return in_order(self._names, args, {**absent, **kwargs})
        trees = self._nesting["inputs"]
        values = zip(trees.items(), in_order(list(trees), args, kwargs), strict=True)
        return [tensor for (name, tree), value in values for tensor in take_apart(name, tree, value)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._in_order(args, kwargs)
        copies: list[Any] = []
        outputs = Outputs(self._output_count, any(map(is_torch, inputs)))
        results = outputs.values(
            self._core.run(views_of(inputs, self._ports, copies), outputs.allocate, outputs.openmp)
        )
        if self._nesting is not None:
            return assemble(self._nesting["outputs"], results)
        return results[0] if len(results) == 1 else tuple(results)

    def session(self) -> Self:
        twin = copy.copy(self)
        twin._core = self._core.new_session()
        return twin

    def reset(self) -> None:
        self._core.reset()

    def _time_there(self, args: Sequence[Any], seconds: float) -> list[float]:
        """The seconds of each call that the runner's machine makes in that time."""
        copies: list[Any] = []
        return self._core.time(views_of(self._in_order(args, {}), self._ports, copies), seconds)

    def explain(self) -> _report.Explanation:
        return explanation_of(self._core.description)

    def profile(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error("an artifact holds only machine code: profile the model that it was built from")

    def source(self, level: str = "graph") -> NoReturn:
        raise Error("an artifact holds only machine code: the model that it was built from has the source")

    def _add_to(self, package: _core.Package) -> NoReturn:
        raise Error("a loaded model is saved already: copy its file")


class LoadedGenerator(Generator):
    def __init__(self, core: _core.Generator, loaded: LoadedModel) -> None:
        self._core, self._loaded, self._programs = core, loaded, []

    def explain(self) -> _report.Explanation:
        return self._loaded.explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        self._loaded.profile()

    def source(self, level: str = "graph") -> NoReturn:
        self._loaded.source(level)

    def _add_to(self, package: _core.Package) -> NoReturn:
        self._loaded._add_to(package)


def on_its_runner(model: CompiledModel) -> LoadedModel:
    """The whole model there, where a compiled one sends each of its programs alone."""
    if isinstance(model, LoadedModel):
        return model
    assert model._runner is not None
    return LoadedModel(_core.Loaded(package_of([model]), model._runner), model._runner)


def open_artifact(path: str | os.PathLike[str], threads: int | None, runner: Any, flat: bool) -> LoadedModel:
    require_threads(threads)
    connected = connect(runner)
    core = _core.Loaded(os.fsencode(os.path.expanduser(path)), int(threads or 0), connected)
    return LoadedModel(core, connected, flat)


def load(path: str | os.PathLike[str], *, threads: int | None = None, runner: Any = None) -> CompiledModel:
    """Open what `save()` or `strop build` wrote. It holds machine code, so trust it as you would a library.

    Options:
        threads: by default as many as it was compiled for, or this process's cores if those are fewer.
        runner: "ssh://user@host" or "ray://...", to run it there.
    """
    loaded = open_artifact(path, threads, runner, flat=False)
    generator = loaded._core.new_generator()
    return loaded if generator is None else LoadedGenerator(generator, loaded)
