"""Pretrained models with real inputs, for measuring what a lower precision costs.

The photographs ship with scikit-image, and the text is Python's own language reference, from `pydoc_data`.
Calibration and evaluation share no photograph and no paragraph.
"""

import functools
import logging
import re
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import onnx_zoo as zoo
import onnxruntime
from onnxruntime import quantization

CALIBRATION_PHOTOGRAPHS = ("astronaut", "coffee", "brick", "coins", "hubble_deep_field", "retina")
TEST_PHOTOGRAPHS = ("chelsea", "rocket", "camera", "clock", "stereo_motorcycle", "grass")


def crops(names, each):
    """Random squares of at least half the shorter side, as ImageNet models take them."""
    import skimage

    random = np.random.default_rng(0)
    for name in names:
        photograph = getattr(skimage.data, name)()
        photograph = photograph[0] if isinstance(photograph, tuple) else photograph
        photograph = skimage.color.gray2rgb(photograph) if photograph.ndim == 2 else photograph
        for _ in range(each):
            side = int(min(photograph.shape[:2]) * random.uniform(0.5, 1))
            y, x = (random.integers(0, size - side + 1) for size in photograph.shape[:2])
            crop = skimage.transform.resize(photograph[y : y + side, x : x + side], (224, 224))
            crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield {"x": np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32)}


@functools.cache
def paragraphs():
    """Those of prose, each once."""
    found = (" ".join(part.split()) for _, text in sorted(topics.items()) for part in text.split("\n\n"))
    return list(dict.fromkeys(each for each in found if len(each) > 200 and re.match(r"[A-Z][a-z]* ", each)))


class Subject(NamedTuple):
    path: str
    calibration: list
    test: list


def classifier(name, folder, crops_of_each=25):
    import timm
    import torch

    path = folder / f"{name}.onnx"
    zoo.export(
        timm.create_model(name, pretrained=True), (torch.zeros(1, 3, 224, 224),), path, False, {"x": {}}
    )
    return Subject(
        str(path), list(crops(CALIBRATION_PHOTOGRAPHS, 5)), list(crops(TEST_PHOTOGRAPHS, crops_of_each))
    )


def minilm(count=150):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = [
        dict(
            tokenizer(text, truncation=True, max_length=128, return_tensors="np", return_token_type_ids=True)
        )
        for text in paragraphs()[: 30 + count]
    ]
    return Subject(zoo.minilm(), inputs[:30], inputs[30:])


def gpt2(folder, windows=16, length=256):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(zoo.GPT2.name)
    tokens = np.concatenate([tokenizer(text + "\n")["input_ids"] for text in paragraphs()])
    inputs = [
        zoo.GPT2.inputs(1, length, 0) | {"ids": tokens[None, n * length : (n + 1) * length]}
        for n in range(windows)
    ]
    return Subject(str(zoo.GPT2.export(folder, dynamo=True)), [], inputs)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches):
        self.batches = iter(batches)

    def get_next(self):
        return next(self.batches, None)


def quantized_by_onnx_runtime(subject, path, is_static):
    """As its manual advises for x86: uint8 activations, and int8 weights with a scale for each channel."""
    logging.disable(logging.WARNING)  # it advises optimising first, and batch norm is folded already
    if is_static:
        settings = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(subject.path, path, _Reader(subject.calibration), **settings)
    else:
        quantization.quantize_dynamic(subject.path, path, per_channel=True, op_types_to_quantize=["MatMul"])
    logging.disable(logging.NOTSET)
    return str(path)


def in_onnx_runtime(path, threads, is_exact=True):
    """Without VNNI, its int8 kernels saturate unless it is told to avoid that."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    session = onnxruntime.InferenceSession(path, options)
    return lambda **feeds: session.run(None, feeds)
