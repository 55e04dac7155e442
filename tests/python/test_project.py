"""The shape of the project itself."""

import ast
import graphlib
import importlib.util
import re
import subprocess
from pathlib import Path

import pytest
from strop import _core

ROOT = Path(__file__).parents[2]


def test_a_folder_includes_only_those_above_it_in_the_architecture():
    table = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    folders = re.findall(r"^\| `([a-z]+)` ", table, re.MULTILINE)
    assert set(folders) == {path.name for path in (ROOT / "src").iterdir()}
    for path in (ROOT / "src").rglob("*.*"):
        allowed = folders[: folders.index(path.relative_to(ROOT / "src").parts[0]) + 1]
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= set(allowed), path


def imports_in(path, modules):
    """The `modules` that a file imports anywhere, even within a function or only for type checking."""
    package = ".".join(path.parent.relative_to(ROOT / "python").parts)
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names)
            names |= {member if member in modules else source for member in members}
    return names.intersection(modules)


def test_no_python_modules_import_each_other_in_a_cycle():
    modules = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "python/strop").rglob("*")
        if path.suffix in (".py", ".pyi")
    }
    imports = {name: imports_in(path, modules) for name, path in modules.items()}
    graphlib.TopologicalSorter(imports).prepare()  # which raises a CycleError that lists the cycle


@pytest.mark.parametrize(
    ("library", "own"),
    [
        ("libstrop_llvm.so", "strop_llvm_compile"),
        (Path(_core.__file__).name, "PyInit__core"),
        ("libstrop_provider.so", "CreateEpFactories ReleaseEpFactory"),
    ],
)
def test_a_library_exports_only_its_own_symbol(library, own):
    path = Path(_core.__file__).with_name(library)
    assert (
        subprocess.check_output(["nm", "-D", "--defined-only", "--just-symbols", path], text=True).split()
        == own.split()
    )


def is_private(name):
    return name == "experimental" or (name.startswith("_") and not name.endswith("__"))


def test_pytorchs_private_interfaces_are_used_in_one_package():
    """A private name that strop does not define must be PyTorch's, or else the standard library's."""
    paths = (path for path in (ROOT / "python/strop").rglob("*.py") if path.parent.name != "private")
    trees = {path: ast.parse(path.read_text()) for path in paths}
    own = {"_asdict", "_fields", "_replace", "_exit", "_at_fork_reinit"}
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", None), ast.Store):
            own.add(getattr(node, "name", None) or getattr(node, "attr", None) or getattr(node, "id", None))
    for path, tree in trees.items():
        for node in ast.walk(tree):
            names = [node.attr] if isinstance(node, ast.Attribute) and node.attr not in own else []
            if isinstance(node, ast.Import | ast.ImportFrom) and re.match(r"\w+ torch\b", ast.unparse(node)):
                names = re.findall(r"\w+", ast.unparse(node))
            assert not any(map(is_private, names)), f"{path}:{node.lineno}"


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
