"""Tuning and running through a real sshd and real Ray nodes, in a network that has only loopback."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import loopback
import onnx
import pytest
import strop
from strop import _core, _worker
from support import convolutions, in_soak, records, wait_for, workers_of

PATIENCE = 180
"""Seconds. strop tries four times to join Ray, which takes 40 s over each failure."""


@pytest.fixture
def network(tmp_path):
    try:
        started = loopback.Network(tmp_path)
    except PermissionError as error:
        pytest.skip(str(error))
    with contextlib.closing(started):
        yield started


@pytest.fixture
def model(tmp_path):
    onnx.save(convolutions(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def report_of(process):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, output + errors
    return json.loads(output), errors


def failure_of(process):
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1, errors
    assert "Traceback" not in errors
    return errors


def records_once_under_way(tuner):
    earlier = len(records())
    wait_for(lambda: len(records()) > earlier + 10 or tuner.poll() is not None, PATIENCE)
    assert tuner.poll() is None, tuner.communicate()
    return records()


def assert_eval_is_tuned(network, model, runner):
    [report] = report_of(
        network.strop("bench", model, "--mode", "eval", "--benchmark-repeat", 2, "--runner", runner)
    )[0]["models"]
    [row] = report["engines"]
    assert (report["reference"], row["failure"]) == ("onnxruntime", None)
    assert row["tuned_kernels"] > 0
    assert row["median_ms"] > 0


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_each_command_works_through_ssh(network, model):
    loopback.start_sshd(network)
    there = "--runner", "ssh://board"
    tuner = network.strop("tune", model, *there, "--num-trials", 60, "--cooldown-ms", 10)
    before = records_once_under_way(tuner)
    os.kill(wait_for(lambda: workers_of(tuner))[0], signal.SIGKILL)  # its ssh
    report, _ = report_of(tuner)
    assert (report["candidates"], report["failures"]) == (60, {})
    assert records()[: len(before)] == before
    assert {record["processor"] for record in records()} == {_core.processor_name()}
    assert_eval_is_tuned(network, model, "ssh://board")
    for name in (model, "gmm:columns=32"):
        assert (
            report_of(network.strop("run", name, *there))[0]["outputs"]
            == report_of(network.strop("run", name))[0]["outputs"]
        )
    profile, _ = report_of(network.strop("explain", model, "--profile", *there))
    assert len(profile["kernels"]) >= 4
    assert all(kernel["milliseconds"] > 0 for kernel in profile["kernels"])


def test_a_gpu_is_tuned_and_used_through_ssh(network, model, tmp_path):
    loopback.start_sshd(network)
    worker = script(tmp_path / "worker", f"POCL_CACHE_DIR={tmp_path}/pocl exec {_worker.PATH}")
    there = "--target", "opencl", "--runner", f"ssh://board{worker}"
    report, _ = report_of(network.strop("tune", model, *there, "--num-trials", 3))
    assert (report["candidates"], report["failures"]) == (3, {})
    outputs = [report_of(network.strop("run", model, *flags))[0]["outputs"] for flags in (there, there[:2])]
    assert outputs[0] == outputs[1]


def test_a_machine_that_goes_for_good_ends_tuning_and_loses_nothing(network, model):
    server = loopback.start_sshd(network)
    tuner = network.strop("tune", model, "--runner", "ssh://board", "--seconds", 600)
    before = records_once_under_way(tuner)
    server.kill()
    server.wait()
    os.kill(workers_of(tuner)[0], signal.SIGKILL)
    assert "ssh://board: the worker ended: ssh: connect to host" in failure_of(tuner)
    assert records()[: len(before)] == before
    assert {record["outcome"] for record in records()} == {"timed", "chosen"}


def test_ssh_names_each_cause_and_a_path_stays_text(network, model, tmp_path):
    loopback.start_sshd(network)
    odd = script(tmp_path / "a b;$(touch made)`touch made`'\"&", f"exec {_worker.PATH}")
    report_of(network.strop("run", model, "--runner", f"ssh://board{odd}"))
    old = script(tmp_path / "old", "echo 'strop-worker 0.0.1 (protocol 1)'; cat")
    for runner, cause in [
        ("ssh://127.0.0.1:9", "Connection refused"),
        ("ssh://nobody-at-all@board", "Permission denied"),
        ("ssh://board/no/worker;touch made", "/no/worker;touch made"),
        (f"ssh://board{old}", 'has version "0.0.1 (protocol 1)", but this strop needs'),
        ("ssh://board;touch made", "is not like ssh://user@host"),
    ]:
        assert cause in failure_of(network.strop("run", model, "--runner", runner))
    assert not [*tmp_path.rglob("made"), *Path.home().glob("made"), *Path().glob("made")]


def doom_a_client_server(network, folder):
    """Returns a path. If that file exists, Ray's next server for a client removes it and dies at once."""
    mark = folder / "doomed"
    (folder / "sitecustomize.py").write_text(
        f"""if True:
        import os, sys

        def die_once():
            if os.path.exists({str(mark)!r}):
                os.remove({str(mark)!r})
                os._exit(1)

        if "--mode=proxy" in sys.orig_argv:
            os.register_at_fork(after_in_child=die_once)
        """
    )
    network.variables["RAY_CLIENT_RECONNECT_GRACE_PERIOD"] = "1"  # a failed client waits that out
    network.variables["PYTHONPATH"] = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    return mark


@pytest.mark.repeats
def test_two_ray_nodes_tune_and_one_may_be_lost(network, model, tmp_path):
    doomed = doom_a_client_server(network, tmp_path)
    cluster = loopback.start_ray(network, ["board", "board,GPU"])
    if in_soak(True, False):  # Ray takes a minute to notice
        doomed.touch()
    code = """if True:
        import sys, ray, strop
        connection = ray.init(log_to_driver=False)
        fast = strop.compile(sys.argv[1], runner="ray://?key=board", tune=strop.Tuning(num_trials=20))
        print([fast._runner.devices, fast._tuning.trials, int(ray.available_resources().get("board", 0))])
    """
    assert report_of(network.start(sys.executable, "-c", code, model))[0] == [2, 20, 0]
    code = """if True:
        import ray, strop._runner
        ray.init(log_to_driver=False)
        for url, for_gpu in (("ray://?key=GPU", False), ("ray://?key=board", True)):
            runner = strop._runner.connect(url, for_gpu)
            while "GPU" in ray.available_resources():
                pass
            del runner
            while "GPU" not in ray.available_resources():
                pass
        print([])
    """
    assert report_of(network.start(sys.executable, "-c", code))[0] == []
    runner = "ray://127.0.0.1:10001?key=board"
    tuner = network.strop("tune", model, "--runner", runner, "--num-trials", 100, "--cooldown-ms", 50)
    before = records_once_under_way(tuner)
    assert not doomed.exists()
    print(0, file=cluster.stdin, flush=True)
    report, errors = report_of(tuner)
    assert (report["candidates"], report["failures"]) == (100, {})
    assert "going on without it" in errors
    assert records()[: len(before)] == before
    assert_eval_is_tuned(network, model, runner)
    for wrong, cause in [
        ("ray://?key=pi", "no Ray node has the resource 'pi'; the keys are board"),
        ("ray://127.0.0.1:9", "Connection refused"),
    ]:
        assert cause in failure_of(network.strop("run", model, "--runner", wrong))


@pytest.mark.parametrize(
    ("runner", "cause"),
    [
        ("board", "must be like ssh://"),
        (3, "must be like ssh://"),
        ("ray://a?kye=b", "is not like ray://"),
        ("ray://a:b", "is not like ray://"),
    ],
)
def test_a_runner_that_is_no_address_is_refused(runner, cause):
    with pytest.raises((ValueError, strop.InputError), match=cause):
        strop.compile(convolutions(), runner=runner)
