"""What MODEL can be on the command line, and the inputs that go with it."""

import dataclasses
import json
import os
import re
import runpy
from collections.abc import Mapping
from typing import Any

import numpy as np

from strop._cli.inputs import Wishes
from strop._cli.operators import make_operator, operator_named
from strop._compile import is_pytorch_file
from strop._errors import Error, InputError, UnsupportedError
from strop._generate import Spec
from strop._onnx import Source
from strop._tensors import dtype_name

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


def _as_tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    import torch

    def as_tensor(x: Any) -> Any:
        return (
            torch.from_numpy(x.astype(np.float32)).bfloat16()
            if x.dtype.name == "bfloat16"
            else torch.from_numpy(x)
        )

    return {name: as_tensor(array) for name, array in arrays.items()}


def _onnx_model(path: str, wishes: Wishes) -> Model:
    declared = Source(path, {}, {}).inputs
    for sequence in (each for each in declared if each.is_sequence):
        raise UnsupportedError(f"input '{sequence.name}' is a sequence, which the command line cannot give")
    return Model(
        path, wishes.inputs(Source(path, wishes.shapes([each.name for each in declared]), {}).specs())
    )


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


def _saved_model(path: str, wishes: Wishes) -> Model:
    """An ExportedProgram has its own example inputs. TorchScript gets float32 ones, unless told otherwise."""
    import torch

    from strop._torch.capture import capture, load

    saved = load(path)
    if isinstance(saved, torch.export.ExportedProgram):
        examples = capture(saved, None, {}, None).examples
        wished = wishes.shapes(list(examples)).keys() | dict(wishes.specs).keys()
        specs = {
            name: Spec(x.shape, dtype_name(x)) if name in wished else Spec(()) for name, x in examples.items()
        }
        made = _as_tensors(wishes.inputs(specs))
        return Model(saved.module(), examples | {name: made[name] for name in wished})
    names = [p.name for p in saved.forward.schema.arguments[1:] if not p.has_default_value()]
    for name in (name for name in names if name not in wishes.shapes(names)):
        raise InputError(
            f"TorchScript does not record its inputs' sizes: pass --input-shape {name}=1x3x224x224"
        )
    return Model(saved.eval(), _as_tensors(wishes.inputs(dict.fromkeys(names, Spec()))))


def _operator_model(name: str, text: str, wishes: Wishes) -> Model:
    """Images come channels-last, as they do from the layer before in a network."""
    import torch

    shape = wishes.shapes(["x", "y"]).get("x")
    source, shapes = make_operator(name, text, None if shape is None else tuple(shape))
    inputs = _as_tensors(wishes.inputs({key: Spec(each, "float32") for key, each in shapes.items()}))
    if "conv" in name:
        inputs["x"] = inputs["x"].movedim(1, -1).contiguous().movedim(-1, 1)
    if isinstance(source, torch.nn.Module):
        source.eval().requires_grad_(False)
    try:
        source(*inputs.values())
    except RuntimeError as error:
        raise Error(f"{text}: {error}") from error
    return Model(source, inputs)


def _has_file(name: str, file: str) -> bool:
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(name, file)
    except (huggingface_hub.errors.EntryNotFoundError, OSError):
        return False  # if the hub itself is at fault, loading the model will say so
    return True


def _hub_model(name: str, wishes: Wishes) -> Model:
    from huggingface_hub import hf_hub_download

    if not _has_file(name, "model.safetensors") and _has_file(name, "onnx/model.onnx"):
        return _onnx_model(hf_hub_download(name, "onnx/model.onnx"), wishes)

    with open(hf_hub_download(name, "config.json"), encoding="utf-8") as file:
        configuration = json.load(file)
    if "pretrained_cfg" in configuration:
        import timm

        module = timm.create_model(f"hf_hub:{name}", pretrained=True)
        defaults = {"x": [1, *configuration["pretrained_cfg"]["input_size"]]}
    else:
        from strop._cli.transformer import load_transformer

        module, defaults = load_transformer(name, _TOKENS)
    if "input_ids" not in defaults:
        specs = {key: Spec(shape, "float32") for key, shape in defaults.items()}
    else:
        shape = wishes.shapes(list(defaults)).get("input_ids", defaults["input_ids"])
        tokens = configuration.get("vocab_size", 2)
        specs = {key: Spec(shape, "int64", high=None if "mask" in key else tokens) for key in defaults}
    return Model(module.eval(), _as_tensors(wishes.inputs(specs)))


def load_model(name: str, wishes: Wishes) -> Model:
    if script := re.fullmatch(r"(.+\.py)(?::(\w+))?", name):
        if wishes.specs or wishes.files or not script[2]:
            raise Error(
                f"write {script[1]}:FUNCTION, where FUNCTION() returns (model, inputs) and so sets the shapes"
            )
        return _script_model(script[1], script[2])
    if (operator := operator_named(name)) and not os.path.isfile(name):
        return _operator_model(operator, name, wishes)
    if is_pytorch_file(name):
        return _saved_model(name, wishes)
    if name.endswith(".safetensors"):
        raise UnsupportedError(f"{name} has only weights: load them in a function, and pass file.py:function")
    if (
        not os.path.exists(name)
        and not name.lower().endswith(".onnx")
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    ):
        try:
            return _hub_model(name, wishes)
        except OSError as error:
            cause = str(error).strip().splitlines()[0]
            raise Error(f"{name} is not a file, and the Hugging Face hub did not give it: {cause}") from error
    return _onnx_model(name, wishes)
