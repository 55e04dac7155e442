"""A model's inputs, from the command line: files, and descriptions of those to generate."""

import dataclasses
import json
import math
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from strop import _core
from strop._errors import Error, InputError
from strop._random_inputs import Spec, generate
from strop._tensors import numpy_type

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
_OTHER_TYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_EXAMPLE = '[{"name": "x", "dtype": "int64", "shape": [1, 8], "low": 0, "high": 10}]'

Built = tuple[Any, dict[str, list[int]]]
"""A module, and the shapes of its inputs for a batch of one."""


def _spec_from_json(entry: Any) -> tuple[str, Spec]:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise ValueError(f"each input needs a name, as in {_EXAMPLE}")
    name, shape, dtype, low, high = (entry.get(key) for key in ("name", "shape", "dtype", "low", "high"))
    for key in entry.keys() - {"name", "shape", "dtype", "low", "high"}:
        raise ValueError(
            f"input '{name}' has an unknown key '{key}': the keys are name, dtype, shape, low and high"
        )
    if shape is not None and not (isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)):
        raise ValueError(f"the shape of input '{name}' must be a list of sizes, not {json.dumps(shape)}")
    if dtype is not None:
        dtype = _OTHER_TYPE_NAMES.get(str(dtype).lower(), str(dtype).lower())
        if dtype not in _TYPES:
            raise ValueError(
                f"the dtype of input '{name}' must be one of {', '.join(_TYPES)}, not '{entry['dtype']}'"
            )
    bounds = [bound for bound in (low, high) if bound is not None]
    if not all(type(bound) in (int, float) and abs(bound) < math.inf for bound in bounds) or (
        len(bounds) == 2 and bounds[0] >= bounds[1]
    ):
        raise ValueError(f"'low' and 'high' of input '{name}' must be numbers, with 'high' the greater")
    return str(name), Spec(shape, dtype, low, high)


def parse_specs(text: str) -> list[tuple[str, Spec]]:
    """`name=1x3x224x224`, a JSON list, or a .json file that holds one. Raises ValueError."""
    source: str | bytes = text.strip()
    if text.lower().endswith(".json"):
        try:
            with open(text, "rb") as file:
                source = file.read()
        except OSError as error:
            raise ValueError(f"{text}: cannot read it: {error.strerror}") from error
    elif not text.lstrip().startswith(("[", "{")):
        name, _, sizes = text.rpartition("=")
        numbers = re.split(r"\s*[xX×,]\s*", sizes.strip(" []()").rstrip(",")) if sizes.strip(" []()") else []
        if not name or not all(number.isdecimal() for number in numbers):
            raise ValueError(f"'{text}' is not like name=1x3x224x224")
        return [(name.strip(), Spec([int(number) for number in numbers]))]
    try:
        entries = json.loads(source)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not JSON like {_EXAMPLE}: {error}") from error
    return [_spec_from_json(entry) for entry in (entries if isinstance(entries, list) else [entries])]


def _read_arrays(path: str) -> list[tuple[str, Any]]:
    """With their names, which are empty where the file has none."""
    if path.lower().endswith(".pb"):
        name, dtype, shape, data = _core.read_onnx_tensor(os.fsencode(path))
        return [(name, np.frombuffer(data, numpy_type(dtype)).reshape(shape).copy())]
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise Error(f"{path}: an input is a .npy, .npz or ONNX .pb file, and this is none of them")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = [("", loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from error
    if not all(isinstance(array, np.ndarray) for _, array in arrays):
        raise Error(f"{path}: this archive holds other things than arrays")
    return [
        (re.sub(r"^arr_\d+$", "", name), array.astype(array.dtype.newbyteorder("=")))
        for name, array in arrays
    ]


def _require_known(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise InputError(f"there is no input '{name}'; the inputs are {', '.join(names)}")


@dataclasses.dataclass(frozen=True)
class InputRequest:
    """What the user says of the inputs. The methods take the names of those that the model has."""

    specs: Sequence[tuple[str, Spec]] = ()
    files: Sequence[str] = ()
    """Each is a path, or name=path."""
    seed: int = 0
    batch: int | None = None
    files_are_optional: bool = False
    """Whether a model that makes its own inputs may ignore them."""

    def batched(self, shape: Sequence[int]) -> tuple[int, ...]:
        """With the user's batch size, if there is one, as its leading size."""
        return (self.batch or shape[0], *shape[1:])

    def arrays(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of the files. One with no name is for the first input that has no file."""
        given: list[tuple[str, Any]] = []
        for text in self.files:
            name = next((name for name in names if text.startswith(name + "=")), "")
            if not name and "=" in text and not os.path.exists(text):
                _require_known(text.partition("=")[0], names)
            path = os.path.expanduser(text.removeprefix(name + "=") if name else text)
            arrays = _read_arrays(path)
            if name and len(arrays) != 1:
                raise InputError(f"{path} has {len(arrays)} arrays, so it cannot be input '{name}' alone")
            given += [(name or own, array) for own, array in arrays]
        free = (name for name in names if name not in dict(given))
        found: dict[str, Any] = {}
        for name, array in given:
            name = name or next(free, "")
            if not name:
                raise InputError(f"the files have more arrays than the model's {len(names)} inputs")
            if name in found:
                raise InputError(f"input '{name}' is given twice")
            _require_known(name, names)
            found[name] = array
        return found

    def shapes(self, names: Sequence[str]) -> dict[str, Sequence[int]]:
        """Those that the user has settled."""
        shapes = {name: array.shape for name, array in self.arrays(names).items()}
        for name, spec in self.specs:
            _require_known(name, names)
            if spec.shape is not None and shapes.setdefault(name, tuple(spec.shape)) != tuple(spec.shape):
                raise InputError(
                    f"input '{name}' is given two shapes: {list(shapes[name])} and {list(spec.shape)}"
                )
        return shapes

    def inputs(self, defaults: Mapping[str, Spec]) -> dict[str, Any]:
        """All of them, from the files or generated. `defaults` has what the model says of each."""
        specs = dict(defaults)
        self.shapes(list(specs))  # which refuses unknown names, and shapes that contradict each other
        for name, requested in self.specs:
            if requested.dtype and specs[name].dtype not in (None, requested.dtype):
                raise InputError(
                    f"input '{name}' is given as {requested.dtype}, but the model takes {specs[name].dtype}"
                )
            specs[name] = specs[name].refined(requested)
        arrays = self.arrays(list(specs))
        return {
            name: arrays[name] if name in arrays else generate(name, specs[name], self.seed) for name in specs
        }
