"""`strop --version` and `strop doctor`: what a bug report needs."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import strop
from strop import _core
from strop._cli import Outcome
from strop._cli.database import database_file, records_in
from strop._errors import Error
from strop._options import Options
from strop._report import counted, printable, table
from strop.onnx import provider_library

_PACKAGES = ("numpy", "torch", "onnx", "onnxruntime", "xgboost", "xgboost-cpu", "transformers", "timm")
_VARIABLES = ("STROP_", "OMP_", "GOMP_", "KMP_", "MKL_", "LD_PRELOAD", "LD_LIBRARY_PATH")
_SECONDS_FOR_A_CHECK = 120

_MATMUL = """
import numpy as np
from strop import Tuning, _core
from strop._options import Options
from strop._program import Program

model = _core.parse_graph('''
    %0 = input 0 "x" float32[64, 64] order [0, 1]
    %1 = contract float32[64, 64] add over [64] = mul(%0[i0, r0], %0[r0, i1])
    output "y" %1 order [0, 1]
''')
x, options = np.arange(4096, dtype="f").reshape(64, 64) % 7, Options().for_core(False)
"""
_COMPILING = """
if not (Program(model, options, [])([x], False)[0] == x @ x).all():
    raise SystemExit("a matmul is wrong")
"""
_TUNING = """
samples = [(model, [], [(x.ctypes.data, x.shape, "float32")], {})]
outcome = _core.tune(samples, options, Tuning(num_trials=4)._for_core(), lambda _: None)
if outcome.failures or not outcome.trials:
    raise SystemExit(f"of {outcome.trials} candidates, these failed: {outcome.failures}")
"""
_BACKEND = """
import torch

x = torch.arange(8.0)
if not torch.compile(lambda x: x * 2 + 1, backend="strop", options={"strict": True})(x).equal(x * 2 + 1):
    raise SystemExit("a sum is wrong")
"""


def _native_target() -> str:
    """With its extensions, as in "x86-64-v4+vnni"."""
    return Options().for_core(openmp=False).target


def version() -> str:
    libc = " ".join(platform.libc_ver())
    return f"strop {strop.__version__} (Python {platform.python_version()}, {libc}, {_native_target()})"


def _packages() -> dict[str, str]:
    found = {name: list(importlib.metadata.distributions(name=name)) for name in _PACKAGES}
    return {name: each[0].version for name, each in found.items() if each}


def _provider() -> str:
    try:
        return provider_library()
    except Error as error:
        return f"none: {error}"


def _cache() -> str:
    folder = Path(os.fsdecode(_core.cache_folder())).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Error(f"{folder} cannot be written to: set STROP_CACHE_DIR to a folder that can")
    return f"{folder}, with {counted(len(list(folder.glob('code/*.code'))), 'kernel')}"


def _database() -> str:
    file = database_file(None)
    if not os.path.exists(file):
        return "none yet"
    records = records_in(file)
    own = sum(record.is_from(_core.processor_name()) for record in records)
    return f"{counted(len(records), 'record')}, {own} of them from here"


def _problem_with(code: str) -> str | None:
    """In a process of its own, so that a crash is a finding, and on an empty cache, so that LLVM runs."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = subprocess.run(
                [sys.executable, "-P", "-c", code],
                env=os.environ | {"STROP_CACHE_DIR": folder},
                capture_output=True,
                errors="replace",
                timeout=_SECONDS_FOR_A_CHECK,
            )
        except subprocess.TimeoutExpired:
            return f"it did not end within {_SECONDS_FOR_A_CHECK} s"
    if result.returncode == 0:
        return None
    return f"status {result.returncode}\n{result.stderr}".strip()


def doctor(_: argparse.Namespace) -> Outcome:
    packages, quota = _packages(), _core.cores_by_quota()
    folder = Path(_core.__file__).parent
    variables = sorted(name for name in os.environ if name.startswith(_VARIABLES))
    facts: dict[str, Any] = {
        "strop": f"{strop.__version__}, in {folder}",
        "c_runtime": f"{folder / 'lib/libstrop_runtime.so'}, with its header in {folder / 'include'}",
        "provider": _provider(),
        "built_with": _core.built_with,
        "python": f"{platform.python_version()}, {sys.executable}",
        "system": platform.platform(),
        "processor": f"{_core.processor_name()}, {_native_target()}",
        "cores": f"{os.cpu_count()}, {len(os.sched_getaffinity(0))} by affinity, "
        + (f"{quota} by cgroup quota" if quota else "no cgroup quota"),
        **{kind: _core.describe_gpus(kind) for kind in ("cuda", "opencl")},
        "packages": ", ".join(f"{name} {number}" for name, number in packages.items()),
        "variables": " ".join(f"{name}={os.environ[name]}" for name in variables),
    }
    checks = {"compiling": _MATMUL + _COMPILING, "tuning": _MATMUL + _TUNING}
    if "torch" in packages:
        checks["torch.compile"] = _BACKEND
    problems = {name: _problem_with(code) for name, code in checks.items()}
    for name, describe in (("cache", _cache), ("database", _database)):
        try:
            facts[name] = describe()
        except Error as error:
            problems[name] = str(error)
    rows = [(name.replace("_", " "), printable(text or "none", 1000)) for name, text in facts.items()]
    rows += [(name, "FAILS" if problem else "works") for name, problem in problems.items()]
    details = [f"\n{name} fails: {problem}" for name, problem in problems.items() if problem]
    return facts | {"problems": problems, "failed": bool(details)}, "\n".join([table(rows), *details])
