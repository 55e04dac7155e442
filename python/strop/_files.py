"""What kind of model a path stands for."""

import os

_ARTIFACT_MAGIC = b"\x89STROP\r\n"


def is_artifact(path: str | os.PathLike[str]) -> bool:
    if os.fsdecode(path).lower().endswith(".strop"):
        return True
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(len(_ARTIFACT_MAGIC)) == _ARTIFACT_MAGIC


def is_pytorch_file(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith((".pt2", ".pt", ".pth", ".ts"))


def is_onnx_file(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith(".onnx")
