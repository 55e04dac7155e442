"""Speed on the GPU, and over the cores. The engines compile side by side, and then take turns."""

import functools
import importlib.util
import json
import os
import statistics
from pathlib import Path

import stand_in
from strop import _core
from strop._cli.architectures import SUITE
from strop._cli.bench.compare import Comparison, Method
from strop._cli.bench.gpu import on_cuda
from strop._cli.bench.setup import Setup
from strop._cli.inputs import InputRequest
from strop._cli.models import Model, load_model

ROUNDS = 8
SHARE_FOR_COMPILING = 0.7
OWN_MODELS = Path(__file__).with_name("models.py")


def usual_models(names):
    """The suite's own where their libraries are installed, and otherwise those that the kit has."""
    if all(map(importlib.util.find_spec, ("torchvision", "transformers"))):
        return names
    return [
        name if name == "lstm" else f"{OWN_MODELS}:{name}"
        for name in names
        if name in ("resnet50", "bert", "lstm")
    ]


def loader(name, args):
    return functools.partial(
        load_model, name, InputRequest(batch=args.batch_size if args.batch_size > 1 else None)
    )


def with_tf32(load):
    import torch

    model = on_cuda(load)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    return model


def with_threads(count, load):
    import torch

    model = load()
    torch.set_num_threads(count)
    return model


def on_the_stand_in(load):
    stand_in.pretend()
    return load()


def setting_of(args):
    """In words, for a table's heading."""
    others = [
        args.precision * (args.precision != "fp32"),
        f"batch {args.batch_size}" * (args.batch_size > 1),
        "peers in TF32" * args.tf32,
        "`max-autotune`" * args.max_autotune,
    ]
    return ", ".join(filter(None, others)) or "float32"


def machine_of(setup):
    import torch

    name = (
        torch.cuda.get_device_name()
        if setup.device == "cuda"
        else f"{_core.physical_cores()} cores of {_core.processor_name()}"
    )
    return f"{name}, with PyTorch {torch.__version__}"


def compared(args, part, cases, engines, turn_seconds):
    """`cases` are models' names, loaders and setups. Each comes back with its rows, once they are on disk."""
    metric = "allclose" if args.precision == "fp32" and not args.tf32 else "cosine"
    method = Method([], ROUNDS, 1, turn_seconds, metric, SHARE_FOR_COMPILING * args.seconds)
    folder = os.environ["STROP_CACHE_DIR"]
    comparisons = [Comparison(Model(None, {}), load, setup, method, folder) for _, load, setup in cases]
    try:
        for comparison in comparisons:
            comparison.start("eager")
            for engine in engines:
                comparison.start(engine)
        for comparison in comparisons:
            comparison.admit("eager", as_reference=True)
            for engine in engines:
                comparison.admit(engine)
        facts = {"machine": machine_of(cases[0][2]), "setting": setting_of(args)}
        print(*facts.values(), sep="; ")
        with open(args.out / f"{part}.jsonl", "a") as results:
            for (name, _, setup), comparison in zip(cases, comparisons, strict=True):
                comparison.time()
                report = (
                    facts | {"model": name, "threads": setup.threads} | comparison.report([*engines, "eager"])
                )
                print(json.dumps(report), file=results, flush=True)
                comparison.dismiss("eager", *engines)
                rows = {row["engine"]: row for row in report["engines"]}
                for row in filter(lambda row: row["failure"], rows.values()):
                    print(f"{name}, {row['engine']}: {row['failure']}")
                yield Path(name).name, setup, rows
    finally:
        for comparison in comparisons:
            comparison.dismiss("eager", *engines)


def times_in(rows):
    return ", ".join(
        f"{engine} {row['median_ms']:.3f} ms" for engine, row in rows.items() if row["median_ms"]
    )


def gpu_speed(args):
    """Untuned. Inductor has its CUDA graphs and frozen weights."""
    names = args.models or ([f"{OWN_MODELS}:tiny"] if args.stand_in else usual_models(SUITE))
    place, device = (
        (on_the_stand_in, "cpu") if args.stand_in else (with_tf32 if args.tf32 else on_cuda, "cuda")
    )
    setup = Setup({"precision": args.precision}, 1, device=device, inductor_searches=args.max_autotune)
    cases = [(name, functools.partial(place, loader(name, args)), setup) for name in names]
    speedups = []
    for name, _, rows in compared(args, "speed", cases, ["strop", "torch.compile", "inductor"], 0.05):
        if speedup := rows["strop"]["speedup"]:
            print(f"{name}: {speedup:.2f}× the faster peer; {times_in(rows)}")
            speedups.append(speedup)
    if speedups:
        print(f"Geometric mean: {statistics.geometric_mean(speedups):.2f}×")
    return len(speedups) == len(names)


def scaling(args):
    """Eager shows how far the machine itself scales."""
    cores = _core.physical_cores()
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    names = args.models or usual_models(["resnet50", "bert"])
    cases = [
        (name, functools.partial(with_threads, count, loader(name, args)), Setup({"threads": count}, count))
        for name in names
        for count in counts
    ]
    alone, is_whole = {}, True
    for name, setup, rows in compared(args, "scaling", cases, ["strop"], 0.1):
        if milliseconds := rows["strop"]["median_ms"]:
            work = milliseconds * setup.threads
            share = alone.setdefault(name, work) / work
            print(f"{name} on {setup.threads}: {share:.0%} of linear scaling; {times_in(rows)}")
        is_whole = is_whole and bool(milliseconds)
    return is_whole
