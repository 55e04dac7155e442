"""Runs `examples/native/run_model.c` on arrays."""

import re
import subprocess
from pathlib import Path

import numpy as np


def run_model(command, artifact, inputs, seconds=0):
    """Its first output as float32, and the milliseconds of loading and of a call."""
    folder, arguments = Path(artifact).parent, []
    for number, array in enumerate(map(np.asarray, inputs)):
        array.tofile(folder / f"input{number}.bin")
        arguments += ["x".join(map(str, array.shape)), f"input{number}.bin"]
    words = [*map(str, command), artifact, str(seconds), *arguments]
    text = subprocess.run(
        words, cwd=folder, env={"PATH": "/usr/bin"}, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    loading, calling = map(float, re.findall(r"([\d.]+) ms", text))
    return np.fromfile(folder / "output0.bin", np.float32), loading, calling
