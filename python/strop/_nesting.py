"""How a saved PyTorch model's tensors are nested in its arguments and its result.

A tree is {"tensor": number}, {"value": a constant}, {"tuple": [trees]}, {"list": [trees]} or
{"dict": [[key, tree]]}.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from strop._errors import InputError

Tree = dict[str, Any]


class Fields(dict[Any, Any]):
    """It also stands in for classes such as a Transformers output, so items go by attribute or place too."""

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int) or not all(isinstance(name, str) for name in self):
            raise KeyError(key)
        return list(self.values())[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no '{name}', only {', '.join(map(str, self))}")
        return self[name]


def assemble(tree: Tree, tensors: Sequence[Any]) -> Any:
    [(kind, content)] = tree.items()
    if kind in ("tensor", "value"):
        return tensors[content] if kind == "tensor" else content
    if kind == "dict":
        return Fields((key, assemble(part, tensors)) for key, part in content)
    return (tuple if kind == "tuple" else list)(assemble(part, tensors) for part in content)


def take_apart(name: str, tree: Tree, value: Any) -> list[Any]:
    """The tensors of one input, in order."""
    [(kind, content)] = tree.items()
    if kind == "tensor":
        return [value]
    if kind == "value":
        if repr(value) != repr(content):
            raise InputError(f"input '{name}' is {value!r}, but the model was compiled for {content!r}")
        return []
    if kind == "dict":
        if not isinstance(value, Mapping) or value.keys() != {key for key, _ in content}:
            raise InputError(f"input '{name}' must be a dict of {', '.join(repr(key) for key, _ in content)}")
        parts = [(part, value[key]) for key, part in content]
    else:
        if not isinstance(value, list | tuple) or len(value) != len(content):
            raise InputError(f"input '{name}' must be a {kind} of {len(content)}")
        parts = list(zip(content, value, strict=True))
    return [tensor for part, item in parts for tensor in take_apart(name, part, item)]
