"""Seeds for the fuzzer of a worker's messages: those of a short search and a few calls."""

import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import strop
from strop import _worker
from support import dense_layer, normal

with tempfile.TemporaryDirectory() as folder:
    recorder = Path(folder, "ssh")
    recorder.write_text(f"#!/bin/sh\ntee -a {folder}/requests | {_worker.PATH} | tee -a {folder}/replies\n")
    recorder.chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
    options = {"tune": strop.Tuning(num_trials=4), "database": folder, "runner": "ssh://recorder"}
    fast = strop.compile(dense_layer()[0], **options)
    fast.profile(normal(1, 24))
    fast.save(f"{folder}/model.strop")
    strop.load(f"{folder}/model.strop", runner="ssh://recorder")(normal(2, 24))
    streams = Path(folder, "requests").read_bytes(), Path(folder, "replies").read_bytes().partition(b"\n")[2]
messages = set()
for stream in streams:
    while size := int.from_bytes(stream[:8], "little"):
        messages.add(stream[8 : 8 + size])
        stream = stream[8 + size :]
for number, message in enumerate(messages):
    Path(sys.argv[1], f"seed{number}").write_bytes(message)
