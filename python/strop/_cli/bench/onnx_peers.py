"""The peers that take an ONNX file, each at its best settings. They may write in the temporary
folder, which is their process's own."""

import collections
import importlib.util
import os
import re
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from strop import _core
from strop._cli.bench.setup import Ready, Setup
from strop._cli.bench.turns import Call
from strop._cli.models import Model, arrays_of
from strop._errors import Error

_NO_BATCH_AXIS = 233  # ncnn's own mark for that


def export(model: Model, folder: str) -> Model:
    """At fixed sizes. The older exporter takes what the newer cannot, such as TorchScript."""
    import onnx
    import torch

    from strop._cli.wrappers import as_module

    path, inputs = os.path.join(folder, "model.onnx"), tuple(x.clone() for x in model.inputs.values())
    names = [f"input_{number}" for number in range(len(inputs))]
    failures = []
    for dynamo in (True, False):
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # of no use to a benchmark
                module = as_module(model.source)
                torch.onnx.export(module, inputs, path, input_names=names, dynamo=dynamo, verbose=False)
        except Exception as error:  # noqa: BLE001 - the first becomes the reason in the peers' rows
            failures.append(error)
        else:
            arrays = dict(zip(names, arrays_of(model.inputs), strict=True))
            used = onnx.load(path, load_external_data=False).graph.input
            return Model(path, {port.name: np.ascontiguousarray(arrays[port.name]) for port in used})
    raise Error(f"the export to ONNX failed: {failures[0].__cause__ or failures[0]}")


def with_onnxruntime(model: Model, setup: Setup) -> Ready:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads_of_a_caller
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 saturates without VNNI
    for name, size in model.named_sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model.source, options, providers=["CPUExecutionProvider"])
    return Ready(lambda: lambda: session.run(None, model.inputs))


def with_openvino(model: Model, setup: Setup) -> Ready:
    import openvino

    core = openvino.Core()
    streams = min(setup.callers, _core.physical_cores())
    wanted = {"bf16": "bf16", "fp16": "f16"}.get(setup.precision, "f32")
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": wanted,  # or it may choose bf16
        "INFERENCE_NUM_THREADS": max(setup.threads, streams),
    }
    if streams > 1:
        properties |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": streams}
    network, arrays = core.read_model(model.source), list(model.inputs.values())
    network.reshape({number: list(array.shape) for number, array in enumerate(arrays)})
    compiled = core.compile_model(network, "CPU", properties)
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != wanted:
        raise Error(f"it has no {setup.precision} on this processor")

    def new_call() -> Call:
        request = compiled.create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)

    return Ready(new_call)


def _converted_by_pnnx(model: Model) -> Path:
    """The stem of its files. It writes beside its input, so it gets a copy."""
    import onnx

    package = importlib.util.find_spec("pnnx")  # importing it would load PyTorch
    if package is None or package.origin is None:
        raise ModuleNotFoundError(name="pnnx")
    stem = Path(tempfile.mkdtemp()) / "model"
    onnx.save(onnx.load(model.source), stem.with_suffix(".onnx"))
    shapes = [
        f"{list(x.shape)}{x.dtype.kind}{8 * x.itemsize}".replace(" ", "") for x in model.inputs.values()
    ]
    command = [
        str(Path(package.origin).with_name("pnnx")),
        f"{stem.name}.onnx",
        "fp16=0",
        "inputshape=" + ",".join(shapes),
    ]
    done = subprocess.run(command, cwd=stem.parent, capture_output=True, text=True, errors="replace")
    if done.returncode != 0 or not stem.with_suffix(".ncnn.param").exists():
        last = done.stderr.strip().rpartition("\n")[2]
        raise Error(f"its converter, pnnx, ended with status {done.returncode}: {last}")
    return stem


def with_ncnn(model: Model, setup: Setup) -> Ready:
    import ncnn

    stem, net = _converted_by_pnnx(model), ncnn.Net()
    net.opt.num_threads = setup.threads_of_a_caller
    for option in (name for name in dir(net.opt) if re.match("use_(fp16|bf16|vulkan)", name)):
        setattr(net.opt, option, False)
    if net.load_param(f"{stem}.ncnn.param") != 0 or net.load_model(f"{stem}.ncnn.bin") != 0:
        layers = [line.split()[0] for line in Path(f"{stem}.ncnn.param").read_text().splitlines()[2:]]
        left = sorted({layer for layer in layers if ncnn.layer_to_index(layer) < 0})
        raise Error("it cannot load the converted model" + f", which has {', '.join(left)}" * bool(left))
    # Only the example that pnnx writes says which axis of each tensor is ncnn's batch.
    example = Path(f"{stem}_ncnn.py").read_text()
    found = re.findall(r"\b((?:in|out)\d+)\.numpy\(.*batch_index=(\d+)", example)
    axes = collections.defaultdict(lambda: _NO_BATCH_AXIS, {name: int(axis) for name, axis in found})
    feeds = {
        f"in{number}": x.astype(np.int32) if x.dtype == np.int64 else x
        for number, x in enumerate(model.inputs.values())
    }
    outputs = re.findall(r'extract\("(\w+)"\)', example)

    def call() -> list[Any]:
        with net.create_extractor() as extractor:
            for name, array in feeds.items():
                extractor.input(name, ncnn.Mat(array, batch_index=axes[name]).clone())
            results = {name: extractor.extract(name) for name in outputs}
        for status, _ in results.values():
            if status != 0:
                raise Error(f"it failed with status {status}")
        return [mat.numpy(batch_index=axes[name]).copy() for name, (_, mat) in results.items()]

    return Ready(lambda: call)


def _tuned_by_tvm(module: Any, target: Any, trials: int) -> Any:
    from tvm import relax
    from tvm.s_tir import meta_schedule

    folder = tempfile.mkdtemp()
    with target:
        module = relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(module))
        # A builder's start alone can take longer than the usual limit.
        builder = meta_schedule.builder.LocalBuilder(timeout_sec=300)
        meta_schedule.relax_integration.tune_relax(module, {}, target, folder, trials, builder=builder)
        return relax.transform.MetaScheduleApplyDatabase(folder)(module)


def with_tvm(model: Model, setup: Setup) -> Ready:
    os.environ["TVM_NUM_THREADS"] = str(setup.threads_of_a_caller)
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.load(model.source), {name: list(x.shape) for name, x in model.inputs.items()})
    processor = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": processor, "num-cores": setup.threads_of_a_caller})
    if setup.tvm_trials:
        module = _tuned_by_tvm(module, target, setup.tvm_trials)
    executable = tvm.compile(module, target, relax_pipeline=tvm.relax.get_default_pipeline(target))
    inputs = [tvm.runtime.tensor(array) for array in model.inputs.values()]

    def new_call() -> Call:
        main = tvm.relax.VirtualMachine(executable, tvm.cpu())["main"]
        return lambda: main(*inputs)

    note = f"tuned for {setup.tvm_trials} trials" if setup.tvm_trials else "untuned: pass --tvm-trials"
    return Ready(new_call, lambda: {"note": note})
