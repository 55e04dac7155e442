"""The installed C and C++ libraries, from outside the tree, on this processor and on Arm under QEMU."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_zoo as zoo
import precision_zoo
import pytest
import strop
from c_program import run_model
from language_models import new_model
from support import convolutions, normal, records, relative_error

ROOT = Path(__file__).parents[2]
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
under_emulation = pytest.mark.skipif(
    os.uname().machine == "aarch64", reason="the other tests run on Arm here"
)


def run(*command, **variables):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(build, folder, *components):
    """It is then moved, as a package would be."""
    for component in components:
        run("cmake", "--install", ROOT / build, "--component", component, "--prefix", folder / "first")
    shutil.copytree(ROOT / "examples/native", folder / "examples")
    return (folder / "first").rename(folder / "prefix")


def with_pkg_config(compiler, prefix, package, source):
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    )
    program = prefix.parent / Path(source).stem
    run(
        *compiler,
        "-Wall",
        "-Werror",
        "-pedantic",
        prefix.parent / "examples" / source,
        "-o",
        program,
        *flags,
        f"-Wl,-rpath,{prefix}/lib",
    )
    return program


@pytest.fixture(scope="module")
def runtime_only(tmp_path_factory):
    prefix = install("build", tmp_path_factory.mktemp("runtime"), "runtime")
    return with_pkg_config(["gcc", "-std=c99"], prefix, "strop_runtime", "run_model.c")


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    prefix = install("build/aarch64", tmp_path_factory.mktemp("arm"), "runtime")
    return with_pkg_config(["aarch64-linux-gnu-gcc"], prefix, "strop_runtime", "run_model.c")


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    return precision_zoo.classifier("resnet18.a1_in1k", tmp_path_factory.mktemp("resnet"), 1)


def test_the_runtime_is_small_and_needs_only_the_standard_libraries(runtime_only):
    library = runtime_only.parent / "prefix/lib/libstrop_runtime.so"
    assert library.stat().st_size < 1e6
    needed = set(re.findall(r"NEEDED.*\[([a-z+_]+)", run("readelf", "-d", library)))
    assert {"libc"} <= needed <= {"libc", "libm", "libstdc++", "libgcc_s", "ld"}
    declared = re.findall(r"STROP_API .*?(strop_\w+)\(", (ROOT / "include/strop/runtime.h").read_text())
    assert set(run("nm", "-D", "--defined-only", "--just-symbols", library).split()) == set(declared)


def test_a_c_program_gives_the_results_of_the_process_that_compiled(runtime_only, resnet18, tmp_path):
    texts = [zoo.minilm_inputs(*sizes) for sizes in [(1, 1), (1, 128), (3, 17)]]
    for path, calls in [(resnet18.path, resnet18.test[:1]), (zoo.minilm(), texts)]:
        fast = strop.compile(path)
        fast.save(tmp_path / "model.strop")
        for feeds in calls:
            output, *_ = run_model([runtime_only], tmp_path / "model.strop", feeds.values())
            np.testing.assert_array_equal(output, fast(**feeds).ravel())


def test_a_cpp_program_compiles_and_tunes_with_no_python(tmp_path):
    prefix = install("build", tmp_path, "runtime", "compiler")
    run(
        "cmake",
        "-S",
        tmp_path / "examples",
        "-B",
        tmp_path / "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", tmp_path / "build")
    onnx.save(convolutions(), tmp_path / "m.onnx")
    artifact, x = tmp_path / "m.strop", normal(1, 32, 12, 12)
    run(tmp_path / "build/build_model", tmp_path / "m.onnx", artifact, 2, PATH="")
    assert any(record["outcome"] == "chosen" for record in records())
    output, *_ = run_model([tmp_path / "build/run_model"], artifact, [x])
    assert relative_error(output, strop.compile(convolutions(), opt_level=1)(x).ravel()) < 1e-5
    assert "input x0: float32[1, 32, 12, 12]" in strop.load(artifact).explain()
    program = with_pkg_config(["g++", "-std=c++17"], prefix, "strop", "build_model.cpp")
    failure = subprocess.run([program, artifact, artifact], capture_output=True, text=True)
    assert (failure.returncode, failure.stderr.startswith(f"build_model: {artifact}")) == (1, True)


@under_emulation
@pytest.mark.filterwarnings("ignore:int8 takes more instructions")
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_a_model_runs_on_arm(name, precision, on_arm, resnet18, tmp_path):
    path, feeds = (
        (resnet18.path, resnet18.test[0]) if name == "resnet18" else (zoo.minilm(), zoo.minilm_inputs(2, 9))
    )
    exact = strop.compile(path)(**feeds).ravel()
    options = {"precision": precision}
    if (name, precision) == ("resnet18", "int8"):
        subject = resnet18._replace(calibration=resnet18.calibration[::5])
        path, options = precision_zoo.quantized_by_onnx_runtime(subject, tmp_path / "q.onnx", True), {}
    own_error = relative_error(strop.compile(path, **options)(**feeds).ravel(), exact)
    cores = {"cortex-a72": "aarch64"} | ({"neoverse-n1": "aarch64+dotprod"} if precision == "int8" else {})
    first, *others = (strop.compile(path, target=target, **options) for target in cores.values())
    first.save(tmp_path / "model.strop", *others)
    assert all("sdot" in model.source("kernels") for model in others)
    for core in cores:
        output, *_ = run_model([*QEMU, "-cpu", core, on_arm], tmp_path / "model.strop", feeds.values())
        assert relative_error(output, exact) < max(1.2 * own_error, 1e-5), core


@under_emulation
@pytest.mark.parametrize("precision", ["fp32", "int4-weights"])
def test_a_generator_runs_on_arm(precision, on_arm, tmp_path):
    model = new_model("llama")
    strop.compile(model, precision=precision, target="aarch64+dotprod").save(tmp_path / "chat.strop")
    program = with_pkg_config(
        ["aarch64-linux-gnu-gcc"], on_arm.parent / "prefix", "strop_runtime", "generate.c"
    )
    tokens = run(*QEMU, "-cpu", "neoverse-n1", program, tmp_path / "chat.strop", 7, 5, 6, 7).split()
    expected = strop.compile(model, precision=precision).generate(np.array([[5, 6, 7]]), max_new_tokens=7)
    assert list(map(int, tokens)) == expected[0, 3:].tolist()


@under_emulation
def test_what_an_arm_board_tuned_is_used_when_building_without_it(tmp_path, monkeypatch, strop_json):
    (tmp_path / "ssh").write_text(
        f"#!/bin/sh\nexec {' '.join(QEMU)} -cpu neoverse-n1 {ROOT}/build/aarch64/strop-worker\n"
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    model = "gmm:columns=32", "--input-shape", "x=1x16x32", "--threads", 2
    assert strop_json("tune", *model, "--runner", "ssh://board", "--num-trials", 6)["failures"] == {}
    assert {(record["isa"], record["processor"][:7]) for record in records()} == {("aarch64", "AArch64")}
    strop_json("build", *model, "--target", "aarch64+dotprod", "-o", tmp_path / "m.strop")
    assert all(kernel["tuned"] for kernel in strop_json("explain", tmp_path / "m.strop")["kernels"])
    there, here = (
        strop_json("run", *given)["outputs"][0]
        for given in [(tmp_path / "m.strop", "--runner", "ssh://board"), model]
    )
    assert there["max"] == pytest.approx(here["max"], rel=1e-5)
