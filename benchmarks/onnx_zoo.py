"""Real ONNX models with inputs for them, for the benchmark and the tests. Each is a hub file or an export."""

import warnings
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download


def normal(*shape, seed=0):
    """Every draw has a generator of its own, so no input depends on what was made before it."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens(low, high, *shape):
    return np.random.default_rng(0).integers(low, high, shape)


def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_inputs(batch, length):
    mask = np.arange(length) < np.linspace(length, length / 2, batch)[:, None]
    ids = tokens(1000, 30000, batch, length)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def piper():
    return hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def piper_inputs(phonemes):
    scales = np.array([0, 1, 0], np.float32)  # noise, length, and the noise of durations
    return {
        "input": tokens(1, 60, 1, phonemes),
        "input_lengths": np.array([phonemes]),
        "scales": scales,
    }


def kokoro():
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def kokoro_inputs(length):
    return {
        "input_ids": tokens(43, 69, 1, length),
        "style": normal(1, 256) / 10,
        "speed": np.ones(1, np.float32),
    }


def kokoro_in_two(folder):
    """The model up to its excitation's phase, and the model with that spectrum as an input.

    It takes the angles of a spectrum whose empty bins hold only rounding errors, so from there on it draws on
    noise: ONNX Runtime's own waveform changes by half with its optimisation level.
    """
    import onnx

    model = onnx.load(kokoro())
    nodes = {node.name.removeprefix("/decoder/decoder/"): node for node in model.graph.node}
    names = [
        nodes[name].output[0]
        for name in ("generator/m_source/l_sin_gen/Resize_1", "decode.3/Div_4", "generator/Concat_3")
    ]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(model, folder / "front.onnx")
    del model.graph.output[1:]
    model.graph.node.remove(nodes["generator/Concat_3"])
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(names[2], onnx.TensorProto.FLOAT, [1, 22, "frames"])
    )
    onnx.save(model, folder / "back.onnx")
    return folder / "front.onnx", folder / "back.onnx", names[2]


def export(module, inputs, path, dynamo, axes):
    """`axes` has the dynamic axes of each flat input, by name."""
    import torch

    if dynamo:
        flat, tree = torch.utils._pytree.tree_flatten(inputs)
        shapes = [dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC) or None for dynamic in axes.values()]
        options = {"dynamic_shapes": tree.unflatten(shapes[: len(flat)])}
    else:
        options = {"dynamic_axes": axes}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), inputs, path, input_names=list(axes), dynamo=dynamo, verbose=False, **options
        )
    return path


def lstm(folder, dynamo):
    """Two layers of width 512. The newer exporter keeps the example's 64 steps."""
    import torch

    torch.manual_seed(0)
    axes = {"x": {} if dynamo else {0: "steps", 1: "batch"}}
    return export(torch.nn.LSTM(512, 512, 2), (torch.randn(64, 1, 512),), folder / "lstm.onnx", dynamo, axes)


class Decoder(NamedTuple):
    """A language model that takes its cache of keys and values, and returns the longer one."""

    name: str
    layers: int
    cached_heads: int

    def inputs(self, batch, new, past):
        return {
            "ids": tokens(0, 49000, batch, new),
            "mask": np.ones((batch, past + new), np.int64),
            "positions": np.tile(np.arange(past, past + new), (batch, 1)),
            **{
                f"past{i}": normal(batch, self.cached_heads, past, 64, seed=i) for i in range(2 * self.layers)
            },
        }

    def export(self, folder, dynamo):
        import torch
        import transformers

        class WithPast(torch.nn.Module):
            def __init__(self, name):
                super().__init__()
                self.model = transformers.AutoModelForCausalLM.from_pretrained(
                    name, attn_implementation="eager", dtype=torch.float32
                )

            def forward(self, ids, mask, positions, past):
                cache = transformers.DynamicCache()
                for layer in range(len(past) // 2):
                    cache.update(past[2 * layer], past[2 * layer + 1], layer)
                result = self.model(
                    input_ids=ids,
                    attention_mask=mask,
                    position_ids=positions,
                    past_key_values=cache,
                    use_cache=True,
                )
                return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

        ids, mask, positions, *past = map(torch.from_numpy, self.inputs(2, 3, 5).values())
        axes = {
            "ids": {0: "batch", 1: "new"},
            "mask": {0: "batch", 1: "all"},
            "positions": {0: "batch", 1: "new"},
        }
        axes |= {f"past{i}": {0: "batch", 2: "past"} for i in range(len(past))}
        path = folder / f"{self.name.rpartition('/')[2]}.onnx"
        return export(WithPast(self.name), (ids, mask, positions, past), path, dynamo, axes)


GPT2 = Decoder("openai-community/gpt2", layers=12, cached_heads=12)
SMOLLM2 = Decoder("HuggingFaceTB/SmolLM2-135M-Instruct", layers=30, cached_heads=3)


def bert(folder):
    import torch
    import transformers

    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    return export(
        model,
        (torch.zeros(2, 9, dtype=torch.int64),),
        folder / "bert.onnx",
        True,
        {"ids": {0: "batch", 1: "length"}},
    )


def detector(folder):
    """Faster R-CNN on MobileNetV3 with random weights. Only the older exporter can trace its control flow."""
    import torch
    from torchvision.models import detection

    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=5, box_score_thresh=0.2
    )
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.backbone.train()(torch.randn(4, 3, 160, 160))  # statistics, or activations vanish
    return export(model, ([torch.rand(3, 240, 320)],), folder / "detector.onnx", False, {"image": {}})


def detector_inputs(seed=0):
    return {"image": np.random.default_rng(seed).random((3, 240, 320), np.float32)}


MEMORY_PROBE = """
import importlib, sys
import numpy as np
runtime = importlib.import_module(sys.argv[1])
session = runtime.InferenceSession(sys.argv[2])
for _ in range(3):
    session.run(None, {"ids": np.ones((1, int(sys.argv[3])), np.int64)})
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def peak_megabytes(runtime, path, length=128):
    """Of a new process that loads BERT with this module, and runs it."""
    import subprocess
    import sys

    command = [sys.executable, "-c", MEMORY_PROBE, runtime, str(path), str(length)]
    return int(subprocess.check_output(command)) * 1024 / 1e6
