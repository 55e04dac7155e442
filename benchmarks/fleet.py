"""How tuning's throughput grows with Ray nodes whose workers simulate a slow device."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import loopback
import onnx
from figures import ROOT, publish_with_machine, table
from strop import _worker

sys.path.append(str(ROOT / "tests/python"))
from support import convolutions, records

DELAY = 0.5
SECONDS = 40
COUNTS = (1, 2, 4, 8)


def candidates_a_second(network, model, worker, count):
    """While it searches. What follows, the confirmation on the whole model, takes one device."""
    database = network.folder / f"{count}.db"
    runner = f"ray://127.0.0.1?key=first{count}&worker={worker}"
    flags = "--runner", runner, "--seconds", SECONDS, "--threads", 1, "--database", database
    output, errors = network.strop("tune", model, *flags).communicate()
    if not output or json.loads(output)["failures"]:
        sys.exit(errors)
    firsts = {}
    for record in (
        record for record in records(database) if record["outcome"] == "timed" and record["features"]
    ):
        firsts.setdefault((record["kernel"], record["schedule"]), record["time"] / 1e6)
    start = min(firsts.values())
    return sum(start < time <= start + SECONDS / 2 for time in firsts.values()) / (SECONDS / 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(loopback.Network(folder)) as network:
        onnx.save(convolutions(), model := Path(folder, "model.onnx"))
        worker = Path(folder, "slow-worker")
        worker.write_text(
            f"#!/bin/sh\nexec {sys.executable} {ROOT}/benchmarks/slow_worker.py {DELAY} {_worker.PATH}\n"
        )
        worker.chmod(0o755)
        keys = [",".join(f"first{count}" for count in COUNTS if node < count) for node in range(max(COUNTS))]
        loopback.start_ray(network, keys)
        rates = [candidates_a_second(network, model, worker, count) for count in COUNTS]
    rows = [
        [count, f"{rate:.1f}", f"{rate / rates[0]:.1f}×"] for count, rate in zip(COUNTS, rates, strict=True)
    ]
    publish_with_machine("fleet", table(["Nodes", "Candidates a second", "Against one"], rows))
