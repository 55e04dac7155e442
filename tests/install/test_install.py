"""Installs strop as a user would, outside the checkout. `./dev soak install` builds the wheel first."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
[WHEEL] = ROOT.glob("dist/*-cp311-*.whl")
OLD_GLIBC = ROOT / "build/wheel/tools/x86_64-conda-linux-gnu/sysroot/lib64"

SOFTMAX = """
import numpy as np, strop
assert "site-packages" in strop.__file__
x = np.log(np.array([[1, 3]], "f"))
assert np.allclose(strop.compile("m.onnx", tune=TUNE)(x), [[0.25, 0.75]])
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        run(python, "-m", "venv", folder / "environment")
        model = (
            '<ir_version: 10, opset_import: ["": 18]> g (float[n, 2] x) => (float[n, 2] y) { y = Softmax(x) }'
        )
        onnx.save(onnx.parser.parse_model(model), folder / "m.onnx")

    def program(self, name):
        return self.folder / "environment/bin" / name

    def install(self, *what):
        run(self.program("pip"), "install", *what, env=os.environ | {"PYTHONPATH": ""})

    def run(self, *command):
        """With nothing on PATH, and so no compiler."""
        return run(*command, cwd=self.folder, env={"PATH": "", "HOME": str(self.folder)})

    def check(self):
        self.run(self.program("python"), "-c", SOFTMAX.replace("TUNE", "1"))
        return json.loads(self.run(self.program("strop"), "doctor", "--json"))["problems"]


def test_the_wheel_is_small_and_whole(tmp_path):
    assert WHEEL.name.endswith("manylinux_2_28_x86_64.whl")
    assert WHEEL.stat().st_size < 60e6
    zipfile.ZipFile(WHEEL).extractall(tmp_path)
    assert all((tmp_path / "strop" / name).exists() for name in ("py.typed", "_core.pyi"))
    notices = (tmp_path / "strop/NOTICES.txt").read_text()
    for title in ("LLVM", "SQLite", "fmt", "xxHash", "protozero", "nlohmann/json", "Zstandard", "nanobind"):
        assert f"\n{title}\n====" in notices
    for library in [*tmp_path.rglob("*.so*"), tmp_path / "strop/strop-worker"]:
        symbols = run("nm", "-D", "--defined-only", "--just-symbols", library).split()
        others = {symbol for symbol in symbols if not symbol.startswith("strop_")}
        assert library.name == "strop-worker" or others <= {
            "PyInit__core",
            "CreateEpFactories",
            "ReleaseEpFactory",
        }
        rows = [line.split() for line in run("objdump", "-p", library).splitlines()]
        needed = {row[1].split(".")[0] for row in rows if row[:1] in (["NEEDED"], ["RPATH"], ["RUNPATH"])}
        assert needed <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "ld-linux-x86-64"}


def test_the_wheel_alone_and_then_with_pytorch(tmp_path):
    environment = Environment(tmp_path)
    environment.install(WHEEL)
    assert environment.check() == {"compiling": None, "tuning": None}
    run(
        ROOT / ".venv/bin/uv",
        "pip",
        "install",
        "--system-certs",
        "--python",
        environment.program("python"),
        "torch",
    )
    assert environment.check()["torch.compile"] is None


PROVIDED = """
import numpy as np, onnxruntime, strop.onnx
strop.onnx.install()
session = onnxruntime.InferenceSession("m.onnx")
assert session.get_providers()[0] == "StropExecutionProvider"
assert np.allclose(session.run(None, {"x": np.zeros((1, 2), "f")}), 0.5)
"""


@pytest.mark.parametrize(("python", "runtime"), [("3.12", "onnxruntime==1.23.*"), ("3.13", "onnxruntime")])
def test_one_wheel_serves_later_pythons_and_has_the_provider_and_the_c_runtime(python, runtime, tmp_path):
    environment = Environment(tmp_path, ROOT / f"build/wheel/python{python}/bin/python")
    environment.install(*ROOT.glob("dist/*-cp312-abi3-*.whl"), runtime)
    assert environment.check() == {"compiling": None, "tuning": None}
    environment.run(environment.program("python"), "-c", PROVIDED)
    [own] = tmp_path.glob(f"environment/lib/python{python}/site-packages/strop")
    flags = f"-I{own}/include", f"-L{own}/lib", f"-Wl,-rpath,{own}/lib", "-lstrop_runtime"
    run("gcc", ROOT / "examples/native/run_model.c", "-o", tmp_path / "run_model", *flags)
    ended = subprocess.run([tmp_path / "run_model"], capture_output=True, text=True)
    assert "usage" in ended.stderr


def test_the_wheel_under_glibc_2_28(tmp_path):
    environment = Environment(tmp_path, ROOT / "build/wheel/python3.11/bin/python")
    environment.install(WHEEL)
    libraries = f"{OLD_GLIBC}:{ROOT}/build/wheel/python3.11/lib:{ROOT}/build/wheel/tools/lib"  # for NumPy
    code = SOFTMAX.replace("TUNE", "0") + "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    loader = OLD_GLIBC / "ld-linux-x86-64.so.2", "--library-path", libraries
    assert environment.run(*loader, environment.program("python"), "-c", code).strip() == "glibc 2.28"


@pytest.mark.parametrize("source", ["git", "sdist"])
def test_building_from_source(source, tmp_path):
    """The git URL gives the last commit."""
    environment = Environment(tmp_path)
    if source == "sdist":
        run(ROOT / ".venv/bin/uv", "build", "--system-certs", "--sdist", "--out-dir", tmp_path, ROOT)
    environment.install(*(tmp_path.glob("*.tar.gz") if source == "sdist" else [f"git+file://{ROOT}"]))
    assert environment.check() == {"compiling": None, "tuning": None}
