"""What MODEL can be on the command line, and the inputs that go with it."""

import dataclasses
import json
import os
import re
import runpy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from strop._compile import is_pytorch_file
from strop._errors import Error, InputError, UnsupportedError
from strop._onnx import import_model
from strop._tensors import dtype_name

Shapes = Mapping[str, Sequence[int]]

_TOKENS = 128


@dataclasses.dataclass
class Model:
    source: Any
    """The path of an ONNX file, or a PyTorch module or function."""
    inputs: dict[str, Any]
    """By name and in order: NumPy arrays for ONNX, and tensors for PyTorch."""

    @property
    def is_onnx(self) -> bool:
        return isinstance(self.source, str)


def _generated(shape: Sequence[int], dtype: str, name: str, tokens: int = 2) -> Any:
    """Seeded. Masks are all ones, and other integers are below `tokens`."""
    random = np.random.default_rng(0)
    if dtype.startswith("float"):
        return np.asarray(random.standard_normal(shape), dtype)
    return np.ones(shape, dtype) if "mask" in name else np.asarray(random.integers(0, tokens, shape), dtype)


def _with_overrides(defaults: Shapes, shapes: Shapes) -> dict[str, Sequence[int]]:
    for name in shapes.keys() - defaults.keys():
        raise InputError(f"there is no input '{name}'; the inputs are {', '.join(defaults)}")
    return {**defaults, **shapes}


def _onnx_model(path: str, shapes: Shapes) -> Model:
    declared = import_model(path, shapes, {}).inputs()
    return Model(path, {name: _generated(shape, dtype, name) for name, dtype, shape, _ in declared})


def _script_model(path: str, function: str) -> Model:
    """`function()` returns a module and its example inputs."""
    from strop._torch.capture import input_names

    if not os.path.isfile(path):
        raise Error(f"{path}: there is no such file")
    make = runpy.run_path(path).get(function)
    if not callable(make):
        raise Error(f"{path} defines no function '{function}'")
    made = make()
    if not isinstance(made, tuple) or len(made) != 2 or not callable(made[0]):
        raise Error(f"{path}:{function} must return (model, inputs), not a {type(made).__name__}")
    args = made[1] if isinstance(made[1], tuple | list) else (made[1],)
    return Model(made[0], dict(zip(input_names(made[0], args, {}), args, strict=True)))


def _saved_model(path: str, shapes: Shapes) -> Model:
    """An ExportedProgram has its own example inputs. TorchScript gets float32 ones."""
    import torch

    from strop._torch.capture import capture, load

    saved = load(path)
    if isinstance(saved, torch.export.ExportedProgram):
        examples = capture(saved, None, {}, None).examples
        for name, shape in _with_overrides(dict.fromkeys(examples, ()), shapes).items():
            if name in shapes:
                examples[name] = torch.from_numpy(_generated(shape, dtype_name(examples[name]), name))
        return Model(saved.module(), examples)
    names = [p.name for p in saved.forward.schema.arguments[1:] if not p.has_default_value()]
    for name in (name for name in names if name not in shapes):
        raise InputError(
            f"TorchScript does not record its inputs' sizes: pass --input-shape {name}=1x3x224x224"
        )
    sizes = _with_overrides(dict.fromkeys(names, ()), shapes)
    return Model(
        saved.eval(), {name: torch.from_numpy(_generated(sizes[name], "float32", name)) for name in names}
    )


def _has_file(name: str, file: str) -> bool:
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(name, file)
    except (huggingface_hub.errors.EntryNotFoundError, OSError):
        return False  # if the hub itself is at fault, loading the model will say so
    return True


def _hub_model(name: str, shapes: Shapes) -> Model:
    from huggingface_hub import hf_hub_download

    if not _has_file(name, "model.safetensors") and _has_file(name, "onnx/model.onnx"):
        return _onnx_model(hf_hub_download(name, "onnx/model.onnx"), shapes)
    import torch

    with open(hf_hub_download(name, "config.json"), encoding="utf-8") as file:
        configuration = json.load(file)
    if "pretrained_cfg" in configuration:
        import timm

        module = timm.create_model(f"hf_hub:{name}", pretrained=True)
        defaults = {"x": [1, *configuration["pretrained_cfg"]["input_size"]]}
    else:
        from strop._cli.transformer import load_transformer

        module, defaults = load_transformer(name, _TOKENS)
    is_text = "input_ids" in defaults
    if is_text and "input_ids" in shapes:
        defaults["attention_mask"] = list(shapes["input_ids"])
    dtype, tokens = "int64" if is_text else "float32", configuration.get("vocab_size", 2)
    sizes = _with_overrides(defaults, shapes)
    return Model(
        module.eval(), {key: torch.from_numpy(_generated(sizes[key], dtype, key, tokens)) for key in sizes}
    )


def load_model(name: str, shapes: Shapes) -> Model:
    """`shapes` replace those of the generated inputs."""
    if script := re.fullmatch(r"(.+\.py)(?::(\w+))?", name):
        if shapes or not script[2]:
            raise Error(
                f"write {script[1]}:FUNCTION, where FUNCTION() returns (model, inputs) and so sets the shapes"
            )
        return _script_model(script[1], script[2])
    if is_pytorch_file(name):
        return _saved_model(name, shapes)
    if name.endswith(".safetensors"):
        raise UnsupportedError(f"{name} has only weights: load them in a function, and pass file.py:function")
    if (
        not os.path.exists(name)
        and not name.lower().endswith(".onnx")
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    ):
        try:
            return _hub_model(name, shapes)
        except OSError as error:
            cause = str(error).strip().splitlines()[0]
            raise Error(f"{name} is not a file, and the Hugging Face hub did not give it: {cause}") from error
    return _onnx_model(name, shapes)
