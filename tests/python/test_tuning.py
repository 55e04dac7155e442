"""The search, its budget, and what happens when processes die."""

import collections
import functools
import json
import os
import pty
import signal
import subprocess
import sys
import timeit
from pathlib import Path

import onnx
import pytest
import strop
import torch
from strop import _core, _tuning
from strop._cli.main import main
from strop._cli.operators import OPERATORS
from support import convolutions, normal, records, relative_error, soak_but, wait_for, workers_of

pytestmark = pytest.mark.usefixtures("cache")  # a budget of time includes compiling


@pytest.fixture
def path(tmp_path):
    onnx.save(convolutions(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def start_tuner(path):
    started = []

    def start(*flags, **streams):
        command = [Path(sys.executable).with_name("strop"), "tune", path, "--json", *map(str, flags)]
        started.append(
            subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def schedules_timed():
    return {(r["kernel"], r["schedule"]) for r in records() if r["outcome"] == "timed" and r["features"]}


def test_equal_kernels_are_one_task(path, strop_json):
    tasks = strop.tasks(path)
    assert (tasks[0].count, tasks[0].flops, tasks[0].tuned) == (2, 2 * 32 * 32 * 9 * 144, False)
    assert [task["name"] for task in strop_json("tune", path, "--list")["tasks"]] == [t.name for t in tasks]
    assert not records()


@pytest.mark.parametrize("learned", [True, False])
def test_tuning_keeps_the_results_with_and_without_xgboost(learned, monkeypatch):
    if not learned:
        monkeypatch.setattr(_tuning, "xgboost_library", lambda: "")
    x = normal(1, 32, 12, 12)
    expected = strop.compile(convolutions())(x)
    fast = strop.compile(convolutions(), tune=strop.Tuning(num_trials=100))
    assert (fast._tuning.trials, fast._tuning.learned, fast._tuning.failures) == (100, learned, {})
    assert relative_error(fast(x), expected) < 1e-5
    assert strop.compile(convolutions()).explain() == fast.explain()


def test_tuning_makes_a_badly_scheduled_model_about_as_fast_as_the_analytic_model_does(monkeypatch):
    analytic = strop.compile(convolutions(), threads=1)
    monkeypatch.setenv("STROP_RANDOM_RANKING", "1")
    untuned = strop.compile(convolutions(), threads=1)
    tuned = strop.compile(convolutions(), threads=1, tune=strop.Tuning(num_trials=40))
    x = normal(1, 32, 12, 12)
    # In turns, and by this test's own clock: the tuner's figures can only show a gain.
    calls = [functools.partial(model, x) for model in (analytic, untuned, tuned)]
    turns = [[timeit.timeit(call, number=1) for call in calls] for _ in range(500)]
    analytic_seconds, untuned_seconds, tuned_seconds = map(min, zip(*turns, strict=True))
    assert tuned_seconds < min(1.1 * untuned_seconds, 2 * analytic_seconds)


def test_the_learned_model_starts_from_other_shapes(strop_json):
    assert not strop_json("tune", "gmm:columns=64", "--num-trials", 8)["learned_model"]
    strop_json("tune", "gmm:columns=96", "--num-trials", 40)
    assert strop_json("tune", "gmm:columns=128", "--num-trials", 8)["learned_model"]


def test_limits_on_trials(path, strop_json):
    tasks = strop_json("tune", path, "--max-trials-per-task", 3, "--cpu-flush", "True", "--number", 2)[
        "tasks"
    ]
    assert {task["trials"] for task in tasks} == {3}
    flags = ("--early-stopping", 2, "--repeat", 1, "--min-repeat-ms", 0.1, "--cooldown-ms", 1)
    assert strop_json("tune", "--cpu-flush", path, "--num-trials", 1000, *flags)["candidates"] < 100


def test_a_seed_repeats_the_candidates(tmp_path, strop_json):
    def candidates(seed, folder):
        strop_json(
            "tune", "gmm", "--num-trials", 6, "--strategy", "random", "--seed", seed, "--work-dir", folder
        )
        return [r["schedule"] for r in records(folder) if r["outcome"] == "timed"]

    first, again, other = (set(candidates(seed, tmp_path / str(i))) for i, seed in enumerate((1, 1, 2)))
    assert len(first & again) >= 6 > len(first & other)


def test_candidates_with_identical_code_are_timed_once(strop_json):
    outcome = strop_json("tune", "softmax", "--input-shape", "x=1x8", "--num-trials", 1000)
    assert outcome["duplicates"] > 10 * outcome["candidates"]


@pytest.mark.parametrize("name", soak_but(("conv1d", "depthwise-conv2d", "softmax"), OPERATORS))
def test_an_operator_is_tuned_by_name(name, capfd):
    assert main(["tune", name, "--num-trials", "2", "--strict"]) == 0
    printed = capfd.readouterr().out
    assert any(
        r["schedule"] in printed for r in records() if r["outcome"] == "chosen" and "into" in r["task"]
    )
    assert {record["outcome"] for record in records()} == {"timed", "chosen"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["conv2d:filter=3"], "takes filters=N"),
        (["conv2d:groups=5"], "divisible by groups"),
        (["conv2d", "--input-shape", "x=4x4"], "a shape like x=1x64x56x56"),
    ],
)
def test_a_wrong_operator_is_explained(args, message, capfd):
    assert main(["tune", *args]) == 1
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    "wrong",
    [{"seconds": 0}, {"num_trials": 1.5}, {"strategy": "xgb"}, {"layout": "NCHW7c"}, {"repeat": True}],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=f"'{next(iter(wrong))}' must be"):
        strop.Tuning(**wrong)


def test_one_layout_is_tuned_and_stored_and_no_trials_solve_again(path, strop_json):
    x = normal(1, 32, 12, 12)
    expected = strop.compile(path)(x)
    strop_json("tune", path, "--num-trials", 20, "--layout", "nchw16c")
    fast = strop.compile(path)
    kernels = fast.explain().as_dict()["kernels"]
    assert all("reads=NCHW16c writes=NCHW16c" in k["schedule"] for k in kernels if "contract" in k["kind"])
    assert relative_error(fast(x), expected) < 1e-5
    timed = schedules_timed()
    assert [schedule for _, schedule in timed if "NCHW16c" not in schedule] == []
    for solver in ("dp", "pbqp"):
        [layouts] = strop_json("tune", path, "--num-trials", 0, "--graph-tuner", solver)["layouts"]
        assert (layouts["solver"], layouts["optimal"]) == (solver, True)
    assert schedules_timed() == timed


def test_a_dynamic_size_is_tuned_for_the_range_of_the_example(strop_json):
    strop_json("tune", "layer-norm", "--input-shape", "x=100x768", "--dynamic", "--num-trials", 2)
    for rows, tuned in ((200, True), (300, False)):
        [task] = strop_json("tune", "layer-norm", "--input-shape", f"x={rows}x768", "--dynamic", "--list")[
            "tasks"
        ]
        assert (task["sizes"][0] <= rows <= task["sizes"][1], task["tuned"]) == (True, tuned)


def test_kernels_in_a_loop_are_tuned(inference):
    model, x = torch.nn.LSTM(32, 64), torch.randn(3, 8, 32)
    fast = strop.compile(model, (x,), tune=strop.Tuning(max_trials_per_task=1))
    assert fast._tuning.failures == {}
    assert all(kernel["tuned"] for kernel in fast.explain().as_dict()["kernels"])


def test_a_run_that_times_nothing_fails_and_tunes_nothing(path, capfd):
    assert main(["tune", str(path), "--num-trials", "3", "--timeout", "1e-9"]) == 1
    assert "longer timeout" in capfd.readouterr().err
    assert {record["outcome"] for record in records()} == {"time-out"}


class Broken(torch.nn.Module):
    def __init__(self, inner=None):
        super().__init__()
        self.first, self.last = torch.nn.Linear(64, 96), inner or torch.nn.Linear(96, 64)

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        return self.last(x)


@pytest.mark.parametrize(
    ("make", "calls", "graphs"),
    [
        (lambda: torch.nn.Linear(64, 32), 1, 1),
        (Broken, 1, 2),
        (lambda: Broken(torch.nn.Sequential(torch.nn.Linear(96, 64), Broken())), 2, 2),
    ],
)
def test_one_budget_covers_all_graphs_under_torch_compile(make, calls, graphs, inference, monkeypatch):
    outcomes, tune = [], _core.tune
    monkeypatch.setattr(_core, "tune", lambda *args: outcomes.append(tune(*args)) or outcomes[-1])
    model, x = make(), torch.randn(32, 64)
    fast = torch.compile(model, backend="strop", options={"tune": strop.Tuning(num_trials=12)})
    for call in range(1, 4):
        assert relative_error(fast(x), model(x)) < 1e-5
        assert len(outcomes) == 1 or call < calls
    assert outcomes[0].trials == 12
    assert sum(task.count for task in outcomes[0].tasks) == graphs
    assert "(tuned)" in strop.graph_for(fast, x)


@pytest.mark.parametrize(("blow", "outcome"), [(signal.SIGKILL, "run"), (signal.SIGSTOP, "time-out")])
def test_a_worker_that_dies_or_hangs_costs_one_candidate(blow, outcome, start_tuner):
    tuner = start_tuner("--num-trials", 60, "--timeout", 2)
    wait_for(lambda: len(records()) > 5)
    os.kill(wait_for(lambda: workers_of(tuner))[0], blow)
    report = json.loads(tuner.communicate(timeout=120)[0])
    assert (report["candidates"], report["failures"]) == (60, {outcome: 1})
    [failure] = [record for record in records() if record["outcome"] == outcome]
    assert failure["message"]


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_tuner_that_is_stopped_keeps_its_work_and_the_next_resumes(
    blow, status, start_tuner, path, strop_json
):
    tuner = start_tuner("--seconds", 600)
    before = wait_for(lambda: len(found := records()) > 30 and found)
    tuner.send_signal(blow)
    errors = tuner.communicate(timeout=30)[1]  # its end means that the worker, which shares it, has gone too
    assert tuner.returncode == status
    assert blow == signal.SIGKILL or b"the next run resumes" in errors
    assert records()[: len(before)] == before
    assert any(task.tuned for task in strop.tasks(path))
    timed = schedules_timed()
    strop_json("tune", path, "--num-trials", 20, "--graph-tuner", "off")
    assert len(schedules_timed() - timed) >= 20


def test_two_tuners_share_a_database(start_tuner):
    tuners = [start_tuner("--num-trials", 40, "--threads", threads) for threads in (1, 2)]
    assert [json.loads(tuner.communicate(timeout=120)[0])["candidates"] for tuner in tuners] == [40, 40]
    timed = {(r["threads"], r["kernel"], r["schedule"]) for r in records() if r["outcome"] == "timed"}
    counts = collections.Counter(threads for threads, *_ in timed)
    assert min(counts[1], counts[2]) >= 40


def test_a_terminal_gets_a_table_and_a_pipe_plain_lines(start_tuner):
    plain = start_tuner("--seconds", 2).communicate(timeout=60)[1].decode()
    assert "s left" in plain
    assert "s of tuning: " in plain
    assert "\x1b" not in plain
    ours, theirs = pty.openpty()
    start_tuner("--seconds", 60, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "150"})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"s left" not in shown:
            shown += terminal.read(4096)
    assert b"GFLOP/s" in shown
    assert b"of peak" in shown


def test_torch_compile_uses_the_records_of_a_linear_layer_on_tokens(inference):
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.ReLU()).eval(), torch.randn(1, 10, 64)
    strop.compile(model, (x,), tune=strop.Tuning(num_trials=2))
    kernels = strop.graph_for(torch.compile(model, backend="strop"), x).as_dict()["kernels"]
    assert [kernel["tuned"] for kernel in kernels] == [True]
