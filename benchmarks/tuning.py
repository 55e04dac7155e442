"""What tuning gains, and how soon. Arguments name the experiments to run, and the default is all.

The experiments of one run share their searches, whose databases stay in `build/bench/tuning` until the next.
"""

import contextlib
import json
import os
import shutil
import statistics
import sys
import time
from unittest import mock

import numpy as np
import onnx_zoo as zoo
import strop
from figures import RESULTS, THREADS, publish_with_machine, save_plot, table
from strop import _core, _progress, _tuning
from strop._cli.bench.turns import median_ratio, take_turns, time_calls
from suite import TITLES

FOLDER = RESULTS / "tuning"
IMAGE_MODELS = ("resnet18", "resnet50", "mobilenet_v2")
MODELS = (*IMAGE_MODELS, "bert")
SEARCHED_LONGER = ("resnet18", "mobilenet_v2")
OTHER_TITLES = {"densenet201": "DenseNet-201", "inception_v3": "Inception-v3", "ssd": "SSD, 12 outputs"}
SECONDS_OF_TIMING = 4  # for each program
COPIES = 3
MOMENTS = (0, 2, 5, 10, 20)
SECONDS_OF_A_STRATEGY = 30  # it still searches at the last moment, and confirms only after that
STRATEGIES = {
    "evolutionary": {},
    "evolutionary, no XGBoost": {},
    **{name: {"strategy": name} for name in ("genetic", "grid", "random")},
}


def export(name, path):
    import torch
    import torchvision

    class Heads(torch.nn.Module):
        """An SSD as it is deployed, with two outputs for each scale."""

        def __init__(self):
            super().__init__()
            self.ssd = torchvision.models.detection.ssd300_vgg16(weights=None, weights_backbone=None)

        def forward(self, x):
            maps, head = self.ssd.backbone(x).values(), self.ssd.head
            layers = [head.classification_head.module_list, head.regression_head.module_list]
            return [layer(each) for part in layers for layer, each in zip(part, maps, strict=True)]

    torch.manual_seed(0)
    extras = {"init_weights": False} if name == "inception_v3" else {}
    model = Heads() if name == "ssd" else torchvision.models.get_model(name, **extras)
    side = {"inception_v3": 299, "ssd": 300}.get(name, 224)
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(2, 3, side, side))  # or untrained activations would vanish
    torch.onnx.export(model.eval(), (torch.randn(1, 3, side, side),), path, dynamo=False)


class Model:
    def __init__(self, name):
        self.title, self.folder = (TITLES | OTHER_TITLES)[name], FOLDER / name
        self.folder.mkdir(parents=True, exist_ok=True)
        if not list(self.folder.glob("*.onnx")):
            zoo.bert(self.folder) if name == "bert" else export(name, self.folder / "model.onnx")
        [self.path] = self.folder.glob("*.onnx")
        self.inputs = {
            port.name: zoo.normal(*port.shape) if "float" in port.type else np.ones((1, 128), np.int64)
            for port in strop.onnx.InferenceSession(self.path).get_inputs()
        }

    def database(self, label):
        return self.folder / f"{label}.db"

    def compile(self, label, database=None, **options):
        """A label that begins with "alone" means a random ranking in the analytic model's place."""
        shapes = {name: x.shape for name, x in self.inputs.items()}
        with mock.patch.dict(os.environ, STROP_RANDOM_RANKING=str(int(label.startswith("alone")))):
            database = self.database(database or label)
            return strop.compile(
                self.path, self.inputs, shapes=shapes, threads=THREADS, database=database, **options
            )

    def tune(self, label, seconds, start=None, **settings):
        """Returns what `strop tune --json` would print, with the seconds that the whole compilation took."""
        report = self.folder / f"{label}.json"
        if not report.exists():
            self.database(label).unlink(missing_ok=True)
            if start:
                shutil.copy(self.database(start), self.database(label))
            without = mock.patch.object(_tuning, "xgboost_library", str)
            began = time.perf_counter()
            with without if "no XGBoost" in label else contextlib.nullcontext():
                outcome = self.compile(label, tune=strop.Tuning(seconds, **settings))._tuning
            report.write_text(json.dumps(_progress.facts_of(outcome) | {"wall": time.perf_counter() - began}))
        return json.loads(report.read_text())

    def tune_longer(self):
        """For five minutes in all."""
        self.tune("minute", 60)
        self.tune("long", 240, start="minute")

    def records(self, label):
        return _core.Database(os.fsencode(self.database(label)), False).all()

    def as_after(self, label, seconds):
        """The model as Ctrl-C would have left it."""
        records = [(json.loads(record.json())["time"], record) for record in self.records(label)]
        self.database("moment").unlink(missing_ok=True)
        kept = [record for moment, record in records if moment < records[0][0] + seconds * 1e6]
        _core.Database(os.fsencode(self.database("moment")), True).add(kept)
        return self.compile(label, "moment")

    def relative_times(self, programs, seconds=SECONDS_OF_TIMING):
        """To the first one's, as the median over short turns; and the first one's milliseconds."""

        def turn(program):
            return time_calls(lambda: program(**self.inputs), 0)

        rounds = max(30, round(seconds / (2 * turn(programs[0]))))  # a turn has two calls
        times = list(take_turns(turn, programs, rounds).values())
        return np.array([median_ratio(own, times[0]) for own in times]), np.median(times[0]) * 1e3

    def compare(self, *labels):
        """As `relative_times`, of several copies: where a program's pages lie changes its time by 2%."""
        programs = [self.compile(label) for label in COPIES * labels]
        ratios, milliseconds = self.relative_times(programs)
        means = ratios.reshape(COPIES, -1).mean(axis=0)
        return means / means[0], milliseconds * means[0]


def budget():
    def row(name):
        model = Model(name)
        minute = model.tune("minute", 60)
        if name in SEARCHED_LONGER:
            model.tune_longer()
            (_, short, long), milliseconds = model.compare("none", "minute", "long")
        else:
            (_, short), milliseconds = model.compare("none", "minute")
            long = ""
        rate = minute["candidates"] / minute["wall"]
        return model.title, f"{milliseconds:.1f}", short, long, f"{minute['wall']:.1f} s", f"{rate:.0f}"

    header = ["Model", "Untuned, ms", "60 s", "5 minutes", "The 60 s took", "Candidates a second"]
    return table(header, map(row, MODELS))


def alone():
    model = Model("resnet18")
    model.tune_longer()
    model.tune("alone evolutionary", 60)
    ratios, _ = model.compare("long", "alone untuned", "alone evolutionary")
    return table(["Untuned", "60 s"], [ratios[1:]])


def strategies():
    from matplotlib import pyplot

    model = Model("resnet18")
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    untuned = model.compile("none")
    for panel, is_alone in zip(panels, (False, True), strict=True):
        programs = []
        for name, settings in STRATEGIES.items():
            label = f"alone {name}" if is_alone else "minute" if name == "evolutionary" else name
            model.tune(label, 60 if name == "evolutionary" else SECONDS_OF_A_STRATEGY, **settings)
            programs += [model.as_after(label, moment) for moment in MOMENTS]
        curves = model.relative_times([untuned, *programs], 1.2)[0][1:].reshape(len(STRATEGIES), -1)
        for name, ratios in zip(STRATEGIES, curves, strict=True):
            panel.plot(MOMENTS, ratios, marker="o", markersize=3, label=name)
        title = "with a random ranking" if is_alone else "with the analytic model"
        panel.set(title=title, xlabel="seconds of tuning", ylabel="latency, relative to untuned")
        panel.grid(alpha=0.3)
    panels[1].legend()
    save_plot(figure, "tuning-curves.svg")
    return "![Latency against tuning time, for each strategy](tuning-curves.svg)"


def correlation():
    def row(model):
        model.tune("minute", 60)
        rows = _core.rank_correlations(model.records("minute"), _tuning.xgboost_library())
        medians = (statistics.median(each[column] for each in rows) for column in (2, 3))
        return model.title, len(rows), *(f"{median:.2f}" for median in medians)

    return table(["Model", "Tasks", "Analytic model", "XGBoost"], [row(Model(name)) for name in MODELS])


def layouts():
    """Relative to the usual layouts. Tuning times a solver's choice, whether or not it then uses it."""

    def row(model):
        model.tune("minute", 60)
        ratios = []
        for solver in ("auto", "greedy"):
            outcome = model.tune(solver, 25, start="minute", num_trials=0, graph_tuner=solver)
            saving = outcome["layouts"][0]["measured_saving_milliseconds"] or 0
            ratios.append(1 - saving / outcome["before_milliseconds"])
        model.tune("usual", 5, start="minute", num_trials=0, graph_tuner="off")
        model.tune("blocks", 30, start="minute", layout="NCHW16c")
        ratios.append(model.compare("usual", "blocks")[0][1])
        return model.title, *(f"{ratio:.2f}" for ratio in ratios)

    header = ["Model", "Exact solver", "Greedy choice", "NCHW16c throughout"]
    return table(header, [row(Model(name)) for name in IMAGE_MODELS])


def solvers():
    def cell(model, solver):
        [report] = model.tune(f"solved {solver}", 10, num_trials=0, graph_tuner=solver)["layouts"]
        return f"{report['solving_seconds']:.3f}, by `{report['solver']}`" + ", optimal" * report["optimal"]

    models = map(Model, ("resnet50", *OTHER_TITLES))
    return table(["Model", "`auto`", "`pbqp`"], [(m.title, cell(m, "auto"), cell(m, "pbqp")) for m in models])


if __name__ == "__main__":
    experiments = {f.__name__: f for f in (budget, alone, strategies, correlation, layouts, solvers)}
    if not experiments.keys() >= set(sys.argv[1:]):
        sys.exit(f"the experiments are {', '.join(experiments)}")
    if FOLDER.exists():
        shutil.rmtree(FOLDER)
    os.environ["STROP_CACHE_DIR"] = str(FOLDER / "cache")
    for name in sys.argv[1:] or experiments:
        publish_with_machine(name, experiments[name]())
