"""The shape of the project itself."""

import re
import subprocess
from pathlib import Path

from strop import _core

ROOT = Path(__file__).parents[2]


def test_a_folder_includes_only_those_above_it_in_the_architecture():
    table = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    folders = re.findall(r"^\| `([a-z]+)` ", table, re.MULTILINE)
    assert set(folders) == {path.name for path in (ROOT / "src").iterdir()}
    for path in (ROOT / "src").rglob("*.*"):
        allowed = folders[: folders.index(path.relative_to(ROOT / "src").parts[0]) + 1]
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= set(allowed), path


def test_the_llvm_library_exports_only_its_own_symbol():
    library = Path(_core.__file__).with_name("libstrop_llvm.so")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "--just-symbols", library], text=True)
    assert symbols.split() == ["strop_llvm_compile"]


def test_configuring_names_each_missing_debian_package(tmp_path):
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/usr/bin;/bin;/usr/lib/llvm-19/bin"
    tools = [
        f"-DCMAKE_{kind}=/usr/bin/{name}"
        for kind, name in (("CXX_COMPILER", "g++"), ("MAKE_PROGRAM", "ninja"))
    ]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", hidden, *tools]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert re.search(r"apt-get install llvm-19-dev .*libprotozero-dev", result.stderr)


def test_the_manual_lists_the_aten_operators():
    manual = (ROOT / "docs/operators.md").read_text().split("## Compiled")[1].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", manual)) == {name.split(".")[1] for name in _core.aten_operators()}
