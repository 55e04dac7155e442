"""What `strop.compile` returns."""

import abc
import copy
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from strop import _core, _profile, _report
from strop._errors import Error, InputError
from strop._escaping import for_terminal
from strop._files import is_onnx_file, is_pytorch_file


class CompiledModel(abc.ABC):
    """Call it as the model, with inputs by position or by name."""

    _programs: Sequence[_report.Inspectable]
    _tuning: _core.TuningProgress | None = None
    _runner: _core.Runner | None = None

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def profile(self, /, *args: Any, **kwargs: Any) -> _profile.Profile:
        """Run on these inputs, and set each kernel's time against its roofline."""

    def generate(self, inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `generate` of transformers, for one of its models that was compiled without examples."""
        raise Error(
            "the model is no generator: compile one of transformers' that can generate, with no inputs"
        )

    def session(self) -> Self:
        """For a model that writes to its buffers: the same model, with buffers of its own as they first
        were. A generator's session has a cache of its own."""
        return self

    def reset(self) -> None:  # noqa: B027 - most models have no state
        """Put the buffers that the model writes to back as they first were, or free a generator's caches."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Programs never change, so copies share them."""
        return copy.copy(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled model cannot be pickled: save() it, or pickle the original")

    @abc.abstractmethod
    def explain(self) -> _report.Explanation:
        """List the kernels with their schedules, the dynamic parts, and whatever was left to PyTorch."""

    def source(self, level: str = "graph") -> str:
        """The model as "graph", "kernels", "llvm" or "asm", and on a GPU as "cuda" or "opencl"."""
        return for_terminal("\n".join(program.core.source(level) for program in self._programs))

    def save(self, path: str | os.PathLike[str], *others: "CompiledModel") -> None:
        """Write an artifact, for `strop.load` or for C. `others` are this model for other targets."""
        if is_onnx_file(path) or is_pytorch_file(path):
            raise Error(f"{os.fsdecode(path)} is the name of a model to compile: use one such as model.strop")
        for other in others:
            if not isinstance(other, CompiledModel):
                raise TypeError(f"save() takes a path and then compiled models, not a {type(other).__name__}")
        package_of([self, *others]).save(os.fsencode(os.path.expanduser(path)))

    @abc.abstractmethod
    def _add_to(self, package: _core.Package) -> None: ...

    def _explanation_as_json(self) -> str:
        explanation = self.explain()
        return json.dumps({"text": str(explanation), "facts": explanation.as_dict()})


def package_of(models: Sequence[CompiledModel]) -> _core.Package:
    package = _core.Package()
    for model in models:
        model._add_to(package)
    return package


def in_order(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    """One value for each name, from a call's positional and named inputs."""
    rest = names[len(args) :]
    if len(args) <= len(names) and kwargs.keys() == set(rest):
        return [*args, *(kwargs[name] for name in rest)]
    problems = [f"'{name}' is missing" for name in rest if name not in kwargs]
    problems += [
        f"'{name}' is {'given twice' if name in names else 'not one'}" for name in kwargs if name not in rest
    ]
    cause = " and ".join(problems) or f"it got {len(args)}"
    if len(args) == 1 and not kwargs:
        cause += f": it got one {type(args[0]).__name__}" + ", which ** would unpack" * isinstance(
            args[0], Mapping
        )
    raise InputError(
        f"the model takes {len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)}), but {cause}"
    )
