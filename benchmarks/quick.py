"""The suite, untuned, against the faster of ONNX Runtime and OpenVINO. It writes no docs.

All three run the same ONNX files, which are exported once and kept. Arguments name models.
"""

import dataclasses
import functools
import importlib.metadata
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from figures import THREADS, engines_of, table
from strop import _core
from strop._cli import architectures
from strop._cli.bench.compare import Method, compare
from strop._cli.bench.onnx_peers import export
from strop._cli.bench.setup import Setup
from strop._cli.bench.turns import USUAL_SECONDS
from strop._cli.inputs import InputRequest
from strop._cli.models import Model, load_model
from suite import ENGINES, TITLES, ratio_text

METHOD = Method(
    peers=["onnxruntime", "openvino"],
    rounds=16,
    warm_up_rounds=1,
    turn_seconds=USUAL_SECONDS,
    metric="allclose",
    timeout=120,
)
EXPORTS = Path(os.environ["STROP_DEV_CACHE"], "exports", importlib.metadata.version("torch"))


def exported(name):
    folder = EXPORTS / Path(name).name
    if not folder.exists():
        print(f"exporting {name} to {folder}", file=sys.stderr)
        EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=EXPORTS) as unfinished:
            (new := Path(unfinished, folder.name)).mkdir()
            np.savez(new / "inputs.npz", **export(load_model(name, InputRequest()), str(new)).inputs)
            new.rename(folder)
    return Model(str(folder / "model.onnx"), dict(np.load(folder / "inputs.npz")))


def measure(name, method=METHOD, **options):
    model = exported(name)
    load = functools.partial(dataclasses.replace, model)
    return engines_of(compare(model, load, Setup({"threads": THREADS, **options}, THREADS), method))


if __name__ == "__main__":
    suite = {name: measure(name) for name in sys.argv[1:] or architectures.SUITE}
    for name, row in ((name, row) for name, rows in suite.items() for row in rows.values()):
        if row["failure"]:
            sys.exit(f"{name}, {row['engine']}: {row['failure']}")
    engines = ["strop", *METHOD.peers]
    lines = [
        [TITLES.get(name, name), ratio_text(rows["strop"]), *(rows[each]["median_ms"] for each in engines)]
        for name, rows in suite.items()
    ]
    mean = statistics.geometric_mean(rows["strop"]["speedup"] for rows in suite.values())
    lines.append(["Geometric mean", f"**{mean:.2f}×**", *[""] * len(engines)])
    print(table(["Model", "Speed-up", *(f"{ENGINES[each]}, ms" for each in engines)], lines))
    print(f"\n{THREADS} threads of {_core.processor_name()}")
