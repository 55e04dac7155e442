import json
import os
import sys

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("soak") and not item.config.getoption("soak"):
        pytest.skip("only with --soak")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache and tuning database for each test."""
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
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
