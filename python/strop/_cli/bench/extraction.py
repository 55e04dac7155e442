"""A model's tuning tasks in a work folder, for a machine without its code or its weights' source.

Tuning confirms its finalists in the whole model, so that is what is stored: as an ExportedProgram, or as ONNX
with its inputs. `tasks.json` beside it says what it is, and lists the tasks.
"""

import dataclasses
import hashlib
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import strop
from strop._cli.inputs import InputRequest
from strop._cli.models import Model, compile_model, load_model, with_fixed_shapes
from strop._errors import Error
from strop._tasks import tasks_of
from strop._writing import write_file

_FORMAT = 1
_MANIFEST = "tasks.json"
_WEIGHTS = "weights"
_LEAST_EXTERNAL_BYTES = 1024  # as `onnx.save` has it
_STORED_OPTIONS = ("opt_level", "disallowed_ops", "shapes", "dynamic", "precision")
"""They decide what the tuning tasks are."""


def _onnx_files(model: Model) -> dict[str, list[bytes]]:
    """The weights are named by their digest, so that an older model.onnx never finds newer ones."""
    import onnx
    from onnx.external_data_helper import set_external_data

    proto = onnx.load(model.source)
    tensors = [tensor for tensor in proto.graph.initializer if len(tensor.raw_data) >= _LEAST_EXTERNAL_BYTES]
    weights, digest = [tensor.raw_data for tensor in tensors], hashlib.sha256()
    for data in weights:
        digest.update(data)
    location, offset = f"{_WEIGHTS}-{digest.hexdigest()[:16]}", 0
    for tensor, data in zip(tensors, weights, strict=True):
        set_external_data(tensor, location, offset, len(data))
        tensor.ClearField("raw_data")
        offset += len(data)
    np.savez(inputs := io.BytesIO(), *model.inputs.values())
    return {location: weights, "inputs.npz": [inputs.getvalue()], "model.onnx": [proto.SerializeToString()]}


def _pytorch_files(model: Model, options: Mapping[str, Any]) -> dict[str, list[bytes]]:
    import torch

    from strop._torch.capture import capture

    inputs = tuple(model.inputs.values())
    program = capture(model.source, inputs, {}, options.get("dynamic")).program
    program.example_inputs = inputs, {}
    torch.export.save(program, archive := io.BytesIO())
    return {"model.pt2": [archive.getvalue()]}


def extract(name: str, model: Model, options: Mapping[str, Any], work_dir: str) -> dict[str, Any]:
    """The folder's name ends in a digest, since one model may be there at several sizes."""
    options = with_fixed_shapes(model, options)
    manifest = {
        "format": _FORMAT,
        "model": name,
        "inputs": model.shapes,
        "options": {key: options[key] for key in _STORED_OPTIONS if key in options},
    }
    digest = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:8]
    folder = Path(work_dir, "extracted", re.sub(r"\W+", "-", name)[-40:].strip("-") + "-" + digest)
    manifest["tasks"] = [dataclasses.asdict(task) for task in tasks_of(compile_model(model, options))]
    files = _onnx_files(model) if model.is_onnx else _pytorch_files(model, options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, parts in files.items():
            write_file(folder / file, *parts)
        write_file(
            folder / _MANIFEST, json.dumps(manifest, indent=2)
        )  # last, since it makes the folder count
        for older in (*folder.glob(f"{_WEIGHTS}*"), *folder.glob("model.*")):
            if older.name not in files:
                older.unlink()
    except OSError as error:
        raise Error(f"{folder}: cannot write it: {error.strerror or error}") from error
    return manifest | {"folder": str(folder)}


@dataclasses.dataclass(frozen=True)
class Extracted:
    name: str
    folder: Path
    options: dict[str, Any]

    def compile(self, options: Mapping[str, Any]) -> Any:
        options = {**options, **self.options}
        if (self.folder / "model.onnx").exists():
            request = InputRequest(files=[str(self.folder / "inputs.npz")])
            return compile_model(load_model(str(self.folder / "model.onnx"), request), options)
        # An ExportedProgram keeps the dynamic sizes that it was exported with.
        return strop.compile(self.folder / "model.pt2", **options | {"dynamic": None})


def _read(path: Path) -> Extracted:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != _FORMAT:
            raise Error(
                f"{path} has format {manifest['format']!r}, but this strop reads {_FORMAT}: extract again"
            )
        options = {key: manifest["options"][key] for key in _STORED_OPTIONS if key in manifest["options"]}
        return Extracted(str(manifest["model"]), path.parent, options)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"{path} is not as --mode extract wrote it: {type(error).__name__}: {error}") from error


def extracted_in(work_dir: str) -> list[Extracted]:
    found = [_read(path) for path in sorted(Path(work_dir, "extracted").glob(f"*/{_MANIFEST}"))]
    if not found:
        raise Error(f"{work_dir} has no extracted tasks: run --mode extract first")
    return found
