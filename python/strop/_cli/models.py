"""What MODEL can be on the command line, and the inputs that go with it."""

import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from strop import _core
from strop._artifact import open_artifact
from strop._cli.architectures import LIBRARIES, architecture, make_lifelike
from strop._cli.inputs import Built, InputRequest
from strop._cli.operators import OPERATORS, make_operator, operator_named
from strop._compile import compile
from strop._errors import Error, InputError, StropWarning, UnsupportedError
from strop._files import is_artifact, is_onnx_file, is_pytorch_file
from strop._onnx import Declaration, Source
from strop._random_inputs import Spec
from strop._tensors import dtype_name, is_torch, numpy_type

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_OPTIONS_FOR_ARTIFACTS = ("threads", "runner", "database", "strict")  # the last two have no effect


@dataclasses.dataclass
class Model:
    source: Any
    """The path of an ONNX file or an artifact, or a PyTorch module or function."""
    inputs: dict[str, Any]
    """By name and in order: NumPy arrays for ONNX, and tensors for PyTorch."""
    named_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    """The values of an ONNX file's dynamic dimensions."""
    fixed_shapes: dict[str, Sequence[int]] = dataclasses.field(default_factory=dict)
    """Of an ONNX file's inputs, those that `--input-shape` gave. The others keep their dynamic sizes."""

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(value.shape) for name, value in self.inputs.items()}

    @property
    def is_onnx(self) -> bool:
        """Or an artifact, which is called in the same way."""
        return isinstance(self.source, str)

    @property
    def is_artifact(self) -> bool:
        return self.is_onnx and is_artifact(self.source)


def _seed_pytorch(request: InputRequest) -> None:
    import torch

    torch.manual_seed(request.seed % 2**64)


def _as_tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    import torch

    def as_tensor(x: Any) -> Any:
        if x.dtype.name == "bfloat16":  # which `from_numpy` does not take
            return torch.from_numpy(x.astype(np.float32)).bfloat16()
        return torch.from_numpy(x)

    return {name: as_tensor(array) for name, array in arrays.items()}


def arrays_of(result: Any) -> list[Any]:
    """The tensors of any engine's result, in order."""
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, Sequence) and not isinstance(result, str):
        return [array for item in result for array in arrays_of(item)]
    if is_torch(result) and dtype_name(result) == "bfloat16":
        return [result.detach().float().cpu().numpy().astype(numpy_type("bfloat16"))]
    if hasattr(result, "numpy"):
        return [(result.detach().cpu() if is_torch(result) else result).numpy()]
    return [np.asarray(result)] if isinstance(result, np.ndarray | np.generic | int | float) else []


def _batch_in(path: str, model: Model) -> list[Any]:
    arrays = InputRequest(files=[path]).arrays(list(model.inputs))
    for name in model.inputs:
        if name not in arrays:
            raise InputError(f"{path} has no array for input '{name}'")
    given = arrays if model.is_onnx else _as_tensors(arrays)
    return [given[name] for name in model.inputs]


def with_fixed_shapes(model: Model, options: Mapping[str, Any]) -> dict[str, Any]:
    is_fixed = model.fixed_shapes and not options.get("dynamic")
    return {"shapes": model.fixed_shapes, **options} if is_fixed else dict(options)


def compile_model(model: Model, options: Mapping[str, Any]) -> Any:
    """As `strop.compile` would, so that what one command tunes serves the others and Python too.

    Calibration data comes as paths.
    """
    if model.is_artifact:
        for name, value in options.items():
            if (value or name == "opt_level") and name not in _OPTIONS_FOR_ARTIFACTS:
                raise Error(
                    f"{model.source} is compiled already, so '{name}' is for the model that it was built from"
                )
        return open_artifact(model.source, options.get("threads"), options.get("runner"), flat=True)
    if hasattr(model.source, "can_generate") and not model.inputs:
        return compile(model.source, **options)
    if "calibration" in options:
        options = {**options, "calibration": [_batch_in(path, model) for path in options["calibration"]]}
    return compile(model.source, tuple(model.inputs.values()), **with_fixed_shapes(model, options))


def _refuse_sequences(inputs: Iterable[Declaration | _core.Terminal]) -> None:
    for each in inputs:
        if each.is_sequence:
            raise UnsupportedError(f"input '{each.name}' is a sequence, which the command line cannot give")


def _artifact_model(path: str, request: InputRequest) -> Model:
    interface = _core.describe_artifact(os.fsencode(path)).interface
    required = [terminal for terminal in interface.inputs if not terminal.is_optional]
    _refuse_sequences(required)
    specs = {}
    for terminal in required:
        shape: Sequence[int] | None = None if terminal.shape is None else terminal.typical_shape
        if shape:
            shape = request.batched(shape)
        limit = terminal.index_limit
        specs[terminal.name] = Spec(shape, terminal.dtype, high=limit or None, is_index=limit is not None)
    return Model(path, request.inputs(specs))


def _onnx_model(path: str, request: InputRequest) -> Model:
    source = Source(path, {}, {})
    declared = source.inputs
    _refuse_sequences(declared)
    shapes = request.shapes([each.name for each in declared])
    source.set_shapes(shapes, {})
    specs = source.specs()
    if request.batch:
        leading = {each.name: each.shape[0] for each in declared if each.shape and each.name not in shapes}
        dynamic = [name for name, size in leading.items() if not isinstance(size, int)]
        if not dynamic and request.batch not in leading.values():
            cause = "is left for it to set" if shapes else "has a free leading size"
            raise InputError(f"--batch-size cannot apply: no input of {path} {cause}")
        shapes |= {name: request.batched(specs[name].shape or ()) for name in dynamic}
        source.set_shapes(shapes, {})
        specs = source.specs()
    inputs = request.inputs(specs)
    sizes = (pair for each in declared for pair in zip(each.shape, inputs[each.name].shape, strict=False))
    fixed = {name: spec.shape for name, spec in request.specs if spec.shape is not None}
    return Model(path, inputs, {name: size for name, size in sizes if isinstance(name, str)}, fixed)


def _saved_model(path: str, request: InputRequest) -> Model:
    """An ExportedProgram has its own example inputs. TorchScript gets float32 ones, unless told otherwise."""
    import torch

    from strop._torch.capture import capture, load

    if request.batch:
        raise Error(f"{path} does not say which size is its batch: pass --input-shape, not --batch-size")
    saved = load(path)
    if isinstance(saved, torch.export.ExportedProgram):
        examples = capture(saved, None, {}, None).examples
        requested = request.shapes(list(examples)).keys() | dict(request.specs).keys()
        # The others keep their examples, so a mere scalar is made for each.
        specs = {
            name: Spec(x.shape, dtype_name(x)) if name in requested else Spec(())
            for name, x in examples.items()
        }
        made = _as_tensors(request.inputs(specs))
        return Model(saved.module(), examples | {name: made[name] for name in requested})
    names = [p.name for p in saved.forward.schema.arguments[1:] if not p.has_default_value()]
    shapes = request.shapes(names)
    for name in names:
        if name not in shapes:
            raise InputError(
                f"TorchScript does not record its inputs' sizes: pass --input-shape {name}=1x3x224x224"
            )
    return Model(saved.eval(), _as_tensors(request.inputs(dict.fromkeys(names, Spec()))))


def _operator_model(name: str, text: str, request: InputRequest) -> Model:
    """Images come channels-last, as they do from the layer before in a network."""
    import torch

    _seed_pytorch(request)
    shape = request.shapes(["x", "y"]).get("x", request.batched(OPERATORS[name].shape))
    source, shapes = make_operator(name, text, tuple(shape))
    inputs = _as_tensors(request.inputs({key: Spec(each, "float32") for key, each in shapes.items()}))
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


def _with_inputs(built: Built, request: InputRequest) -> Model:
    module, defaults = built
    shapes = {key: request.batched(shape) for key, shape in defaults.items()}
    if "input_ids" in (given := request.shapes(list(shapes))):
        shapes |= dict.fromkeys(
            shapes.keys() & {"attention_mask", "token_type_ids"}, tuple(given["input_ids"])
        )

    def spec_of(name: str) -> Spec:
        if name.endswith("_ids"):
            return Spec(shapes[name], "int64", high=module.id_limits[name])
        return Spec(shapes[name], "int64" if name.endswith("_mask") else "float32")

    specs = {name: spec_of(name) for name in shapes}
    return Model(module.eval(), _as_tensors(request.inputs(specs)))


def _random_model(name: str, request: InputRequest) -> Model:
    _seed_pytorch(request)
    model = _with_inputs(architecture(name), request)
    make_lifelike(model.source, model.inputs)
    return model


def _checkpoint_model(name: str, request: InputRequest) -> Model:
    """One of transformers', on the hub or in a folder."""
    from strop._cli.transformer import load_transformer

    _seed_pytorch(request)  # a checkpoint may lack some weights
    try:
        built = load_transformer(name)
    except ValueError as error:
        raise Error(f"cannot load {name}: {str(error).strip().splitlines()[0]}") from error
    return _with_inputs(built, request)


def _hub_model(name: str, request: InputRequest) -> Model:
    from huggingface_hub import hf_hub_download

    if not _has_file(name, "model.safetensors") and _has_file(name, "onnx/model.onnx"):
        return _onnx_model(hf_hub_download(name, "onnx/model.onnx"), request)

    with open(hf_hub_download(name, "config.json"), encoding="utf-8") as file:
        configuration = json.load(file)
    if "pretrained_cfg" not in configuration:
        return _checkpoint_model(name, request)
    import timm

    _seed_pytorch(request)
    module = timm.create_model(f"hf_hub:{name}", pretrained=True)
    return _with_inputs((module, {"x": [1, *configuration["pretrained_cfg"]["input_size"]]}), request)


def _hub_or_random_model(name: str, request: InputRequest) -> Model:
    """One of timm's can do without the download, since its name begins with its architecture."""
    try:
        return _hub_model(name, request)
    except OSError as error:
        cause = str(error).strip().splitlines()[0]
        problem = f"{name} is not a file, and the Hugging Face hub did not give it: {cause}"
        if not name.startswith("timm/"):
            raise Error(f"{problem}. An architecture's name, such as bert, needs no download.") from error
    model = _random_model(name.partition(".")[0].replace("/", ":"), request)
    warnings.warn(f"{problem}. Its weights are random.", StropWarning, stacklevel=1)
    return model


def generating_model(name: str) -> Model | None:
    """With its head and without inputs, if it is a checkpoint of transformers that can generate."""
    is_folder = os.path.isfile(os.path.join(name, "config.json"))
    may_be_on_hub = not os.path.exists(name) and _HUB_NAME.fullmatch(name) and not name.startswith("timm/")
    is_missing_file = is_onnx_file(name) or is_pytorch_file(name)
    if not is_folder and (is_missing_file or not may_be_on_hub or not _has_file(name, "config.json")):
        return None
    from strop._cli.transformer import generating_class, load_generating

    return Model(load_generating(name), {}) if generating_class(name) else None


def load_model(name: str, request: InputRequest) -> Model:
    """Equal arguments give equal weights and inputs, which the engines of `strop bench` rely on."""
    if script := re.fullmatch(r"(.+\.py)(?::(\w+))?", name):
        from strop._cli.user_code import from_script

        if not script[2]:
            raise Error(f"write {script[1]}:FUNCTION, where FUNCTION() returns (model, inputs)")
        return Model(*from_script(script[1], script[2], request))
    if os.path.isfile(os.path.join(name, "__init__.py")):
        from strop._cli.user_code import from_torchbench

        return Model(*from_torchbench(name, request))
    if os.path.isfile(os.path.join(name, "config.json")):
        return _checkpoint_model(name, request)
    if (operator := operator_named(name)) and not os.path.isfile(name):
        return _operator_model(operator, name, request)
    if is_artifact(name):
        return _artifact_model(name, request)
    if is_pytorch_file(name):
        return _saved_model(name, request)
    if name.endswith(".safetensors"):
        raise UnsupportedError(f"{name} has only weights: load them in a function, and pass file.py:function")
    if not os.path.isfile(name) and not is_onnx_file(name):
        if re.fullmatch(rf"(({'|'.join(LIBRARIES)}):)?\w[\w.-]*", name, re.IGNORECASE):
            return _random_model(name, request)
        if not os.path.exists(name) and _HUB_NAME.fullmatch(name):
            return _hub_or_random_model(name, request)
    return _onnx_model(name, request)
