"""clang-tidy for ./dev lint, on those of the files named that have not passed with the same inputs before.

A file's inputs are its flags, the project's headers that it includes, the checks, and the versions of the
packages that bring clang-tidy and the other headers.
"""

import concurrent.futures
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PASSED = Path(os.environ["STROP_DEV_CACHE"], "tidy")
INCLUDE = re.compile(r'^#\s*include ["<](.+)[">]', re.MULTILINE)


def commands():
    """By file: its flags, and the header that the build precompiles for it, if any."""
    found = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        command = entry["command"].partition(" -o ")[0]
        flags, _, header = command.partition(" -Winvalid-pch -include ")
        found.setdefault(Path(entry["file"]), (shlex.split(flags)[1:], header))
    return found


@functools.cache
def included_by(path):
    folders = [path.parent, ROOT / "src", ROOT / "tests", ROOT / "include"]
    names = INCLUDE.findall(path.read_text())
    return [folder / name for name in names for folder in folders if (folder / name).is_file()]


def sources_of(path):
    sources = [path]
    for source in sources:
        sources += [header for header in included_by(source) if header not in sources]
    return sources


@functools.cache
def tools():
    packages = subprocess.check_output(
        ["dpkg-query", "-W", "clang-tidy-22", "*-dev", "opencl-c-headers"], text=True
    )
    settings = [Path(__file__), ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy"]
    wheels = map(importlib.metadata.version, ["nanobind", "torch"])
    return [packages, sys.version, *wheels, *map(Path.read_text, settings)]


def stamp_of(path, flags):
    inputs = [tools(), flags, [(str(source), source.read_text()) for source in sources_of(path)]]
    return PASSED / hashlib.sha256(json.dumps(inputs).replace(str(ROOT), "").encode()).hexdigest()


def precompiled(header):
    """clang-tidy spends half its time on the standard headers and GoogleTest, unless they are precompiled."""
    output = f"{header}.tidy"
    flags = ["-std=c++20", "-O1", "-fPIC", "-w", "-DGTEST_HAS_PTHREAD=1", "-fpch-instantiate-templates"]
    flags += ["-DFMT_HEADER_ONLY"] * ("strop_running" in header)
    subprocess.run(["clang++-22", *flags, "-x", "c++-header", header, "-o", output], check=True)
    return ["-include-pch", output, "-Xclang", "-fno-validate-pch"]  # some files have other options


def check(path, flags, stamp):
    done = subprocess.run(["clang-tidy-22", "--quiet", path, "--", *flags], capture_output=True, text=True)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout, done.stderr, sep="", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    PASSED.mkdir(parents=True, exist_ok=True)
    known, paths = commands(), [ROOT / name for name in sys.argv[1:]]
    stamps = {path: stamp_of(path, known[path][0]) for path in paths}
    changed = {path: known[path] for path in paths if not stamps[path].exists()}
    print(f"clang-tidy: {len(changed)} of {len(paths)} files have changed", flush=True)
    headers = {header: precompiled(header) for header in {header for _, header in changed.values()} if header}
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(check, path, flags + headers.get(header, []), stamps[path])
            for path, (flags, header) in changed.items()
        ]
    sys.exit(not all(job.result() for job in jobs))
