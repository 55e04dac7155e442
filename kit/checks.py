"""Whether CUDA's results are right: the project's own tests, side by side, for as long as there is time."""

import concurrent.futures
import importlib.util
import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
GRAPHS_OF_A_PROCESS = 25
SECONDS_TO_REPORT = 15
"""For pytest, once it is interrupted."""
SECONDS_OF_A_TEST = 200
"""One that takes longer counts as hung."""


def finish(command, settings, log, deadline):
    """Returns its exit status, or None if the time ran out. The log has the line that repeats it."""
    print(f"$ {shlex.join([*map('='.join, settings.items()), *command])}", file=log, flush=True)
    environment = os.environ | settings
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0
    ) as process:
        for limit, ending in ((deadline, signal.SIGINT), (deadline + SECONDS_TO_REPORT, signal.SIGKILL)):
            try:
                status = process.wait(max(limit - time.monotonic(), 0))
                return status if ending == signal.SIGINT else None
            except subprocess.TimeoutExpired:
                print("The time is up.", file=log, flush=True)
                os.killpg(process.pid, ending)
    return None


def nvrtc_for_cpp():
    """Only PyTorch knows where its own is."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else []
    found = sorted(path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*"))
    return {"STROP_NVRTC": os.environ.get("STROP_NVRTC") or str(found[0])} if found else {}


def random_graphs(path, workers, deadline):
    """A bad address ends a process's use of CUDA, so each has only a few graphs."""
    starts = itertools.count(0, GRAPHS_OF_A_PROCESS)
    tests = "--gtest_filter=RandomGraphsOnAGpu.*/cuda:TensorCores.*"
    settings = nvrtc_for_cpp() | {"STROP_TEST_GRAPHS": str(GRAPHS_OF_A_PROCESS)}

    def work(_):
        statuses = []
        while time.monotonic() < deadline:
            own = settings | {"STROP_TEST_SEED": str(next(starts))}
            statuses.append(finish(["build/strop_tests", "--gtest_brief=1", tests], own, log, deadline))
        return [status for status in statuses if status is not None]

    with open(path, "w") as log, concurrent.futures.ThreadPoolExecutor(workers) as pool:
        statuses = [status for own in pool.map(work, range(workers)) for status in own]
    failed = sum(map(bool, statuses))
    return bool(
        statuses
    ) and not failed, f"{len(statuses)} batches of {GRAPHS_OF_A_PROCESS} seeds ran, and {failed} failed"


def python_tests(arguments, path, workers, deadline):
    command = [sys.executable, "-m", "pytest", "-p", "xdist", f"--numprocesses={workers}", "--dist=worksteal"]
    command += ["--max-worker-restart=100", "-v", "--tb=short", "-p", "no:warnings", *arguments]
    command += ["-o", f"faulthandler_timeout={SECONDS_OF_A_TEST}", "-o", "faulthandler_exit_on_timeout=true"]
    with open(path, "w") as log:
        status = finish(command, {}, log, deadline)
    text = path.read_text()
    passed, failed, skipped = (
        re.findall(rf"^\[gw\d+\].* {word} (tests/\S+)", text, re.M)
        for word in ("PASSED", "(?:FAILED|ERROR)", "SKIPPED")
    )
    summary = f"{len(passed)} passed, {len(failed)} failed and {len(skipped)} were skipped"
    if status is None:
        running = set(re.findall(r"^tests/\S+", text, re.M)).difference(passed, failed, skipped)
        summary += f". The time ran out in: {', '.join(sorted(running)) or 'collection'}"
    return bool(passed) and not failed and not status, summary


def run(args):
    deadline = time.monotonic() + args.seconds - SECONDS_TO_REPORT
    cores = len(os.sched_getaffinity(0))
    features = ["tests/python/test_cuda.py", "tests/python/test_cuda_host.py", "-k", "not spills"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:

        def start(name, share, check, *arguments):
            workers = max(round(cores * share), 1)
            return name, pool.submit(check, *arguments, args.out / f"{name}.log", workers, deadline)

        started = [
            start("graphs", 1 / 8, random_graphs),
            start("features", 1 / 4, python_tests, features),
            start("operators", 3 / 8, python_tests, ["--soak", "tests/python/test_cuda_operators.py"]),
        ]
        if not args.stand_in:  # on which they would take hours
            started.append(
                start("models", 1 / 4, python_tests, ["--soak", "tests/python/test_cuda_models.py"])
            )
        for name, outcome in started:
            print(f"{name}: {outcome.result()[1]}")
    return all(outcome.result()[0] for _, outcome in started)
