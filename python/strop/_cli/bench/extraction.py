"""A model's tasks in a work folder, so that a machine without its code or weights' source can tune them.

Tuning confirms its finalists in the whole model, so that is what is stored: as an ExportedProgram, or as ONNX
with its inputs. `tasks.json` beside it says what it is, and lists the tasks.
"""

import dataclasses
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import strop
from strop._cli.inputs import Wishes
from strop._cli.models import Model, compile_model, load_model, with_fixed_shapes
from strop._errors import Error
from strop._tasks import tasks_of

_FORMAT = 1
_MANIFEST = "tasks.json"
_STORED_OPTIONS = ("opt_level", "disallowed_ops", "shapes", "dynamic", "precision")
"""They decide what the tasks are."""


def _save(model: Model, folder: Path, options: Mapping[str, Any]) -> None:
    if model.is_onnx:
        import onnx

        onnx.save(
            onnx.load(model.source), folder / "model.onnx", save_as_external_data=True, location="weights"
        )
        np.savez(folder / "inputs.npz", *model.inputs.values())
        return
    import torch

    from strop._torch.capture import capture

    inputs = tuple(model.inputs.values())
    program = capture(model.source, inputs, {}, options.get("dynamic")).program
    program.example_inputs = inputs, {}
    torch.export.save(program, folder / "model.pt2")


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
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work_dir) as temporary:
            (draft := Path(temporary, "draft")).mkdir()
            _save(model, draft, options)
            (draft / _MANIFEST).write_text(json.dumps(manifest, indent=2))
            if folder.exists():
                shutil.rmtree(folder)
            draft.rename(folder)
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
            wishes = Wishes(files=[str(self.folder / "inputs.npz")])
            return compile_model(load_model(str(self.folder / "model.onnx"), wishes), options)
        # An ExportedProgram keeps the free sizes that it was exported with.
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
