import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

settings.register_profile("strop", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("strop")


def pytest_addoption(parser):
    parser.addoption(
        "--all-operators", action="store_true", help="sweep every OpInfo sample, not a seeded slice"
    )
    parser.addoption(
        "--soak", action="store_true", help="also run the tests that are marked as too long for CI"
    )


def pytest_configure(config):
    if config.getoption("soak"):
        os.environ["STROP_TEST_SOAK"] = "1"  # for tests in processes of their own too


NEED_PYTORCH_2_13 = (
    *(
        "refuses_is_refused[a share]",
        "minilm_serves_any_batch_and_length[pytorch]",
        "resnet_serves_any_image_size",
        "one_token_is_served",
    ),
    *(
        "spectra_is_saved",
        "artifact[recurrence]",
        "artifact[distinct_values]",
        "artifact[counts]",
        "a_scan_is_part",
        "-view_copy]",
    ),
    *("export_flow_runs_in_integers", "one_warning[by_strop]", "that_differs[by_strop]", "a_packed_sequence"),
    *(
        "logits[mixtral]",
        "something[operators]",
        "something[pytorch]",
        "again[mapped pickle]",
        "again[safetensors]",
    ),
)
"""Parts of the names of the tests of what docs/pytorch.md says that older ones lack."""


def pytest_runtest_setup(item):
    if (
        any(part in item.name for part in NEED_PYTORCH_2_13)
        and pytest.importorskip("torch").__version__ < "2.13"
    ):
        pytest.skip("PyTorch is too old")
    if item.get_closest_marker("soak") and not item.config.getoption("soak"):
        pytest.skip("only with --soak")


@pytest.fixture(scope="session")
def shared_code(tmp_path_factory):
    """./dev test keeps it from run to run."""
    folder = Path(os.environ.get("STROP_TEST_CODE") or tmp_path_factory.mktemp("code"), "python")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch, shared_code):
    """An empty tuning database for each test. Generated code is found by its source, so tests share that."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/code").symlink_to(shared_code)
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("POCL_CACHE_DIR", str(shared_code.with_name("pocl")))


@pytest.fixture
def cache(tmp_path):
    """For a test that needs a cold start: its cache folder, which does not exist yet."""
    shutil.rmtree(tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def same_random_numbers():
    """Or a test's inputs would depend on the tests that its process ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def inference():
    import torch

    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def strop_json(capfd):
    from strop._cli.main import main

    def command(*args):
        assert main([*map(str, args), "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return command
