"""Each family of operators in the common types, at small, large and awkward sizes that a seed draws."""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

import torch
import torchvision
from torch import nn, randint, randn
from torch.nn import functional as F


class Case(NamedTuple):
    family: str
    build: Callable
    """Gives a function and its inputs."""


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def function_of(name):
    return getattr(F, name, None) or getattr(torch, name)


def tensors(size):
    """By name, matrices for operators along rows or columns, and images."""
    matrices = {
        "small": lambda: randn(size(200), size(500)),
        "large": lambda: randn(size(1500), size(2000)),
        "short rows": lambda: randn(size(300_000), size(6)),
        "one row": lambda: randn(1, size(1_000_000)),
        "transposed": lambda: randn(size(1200), size(1000)).T,
        "strided": lambda: randn(size(1000), size(2000))[:, ::2],
        "float64": lambda: randn(size(1000), size(1000), dtype=torch.float64),
        "bfloat16": lambda: randn(size(1500), size(2000), dtype=torch.bfloat16),
        "int64": lambda: randint(1, 10_000, (size(1000), size(1000))),
    }
    images = {
        "planar": lambda: randn(2, 64, size(90), size(90)),
        "channels-last": lambda: channels_last(randn(2, 64, size(90), size(90))),
        "three channels": lambda: randn(1, 3, size(600), size(800)),
        "small maps": lambda: randn(8, 256, size(14), size(14)),
    }
    return matrices, images


MAPS = (
    *("exp", "exp2", "expm1", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "erf", "erfc"),
    *("sigmoid", "gelu", "silu", "mish", "softplus", "selu", "hardswish", "logsigmoid", "round"),
)
OF_FRACTIONS = (
    *("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "asin", "acos", "atanh"),
    *("erfinv", "logit", "lgamma", "digamma"),
)
PAIRS = ["add", "div", "remainder", "floor_divide", "maximum", "atan2", "hypot", "logaddexp"]
ALONG_ROWS = {
    "sum": lambda x: x.sum(-1),
    "sum of columns": lambda x: x.sum(0),
    "max": lambda x: x.max(-1),
    "variance": lambda x: x.var(-1),
    "softmax": lambda x: x.softmax(-1),
    "softmax of columns": lambda x: x.softmax(0),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "cumsum": lambda x: x.cumsum(-1),
}
ORDERING = {
    "sort": lambda x: x.sort()[0],
    "top 3": lambda x: x.topk(3)[0],
    "median": lambda x: x.median(-1)[0],
    "quantile": lambda x: x.quantile(0.9, -1),
}
COPIES = {
    "concatenation": lambda x: torch.cat([x, -x, x[:, :3]], 1),
    "stack": lambda x: torch.stack([x, -x], -1),
    "flip": lambda x: x.flip(-1),
    "roll": lambda x: x.roll((3, 2), (0, 1)),
    "transpose": lambda x: x.T.clone(memory_format=torch.contiguous_format),
    "repeat": lambda x: x.repeat(1, 2),
}
OF_IMAGES = {
    "copies": {
        "pad": lambda x: F.pad(x, (2, 2, 2, 2)),
        "reflect": lambda x: F.pad(x, (2, 2, 2, 2), "reflect"),
        "circular": lambda x: F.pad(x, (2, 2, 2, 2), "circular"),
        "unfold": lambda x: F.unfold(x, 3, padding=1, stride=2),
        "unfold and fold": lambda x: F.fold(F.unfold(x, 4, stride=2).relu(), x.shape[2:], 4, stride=2),
    },
    "resizing": {
        "nearest": lambda x: F.interpolate(x, scale_factor=2),
        "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        "bilinear down": lambda x: F.interpolate(x, scale_factor=0.6, mode="bilinear"),
        "bicubic": lambda x: F.interpolate(x, scale_factor=1.3, mode="bicubic"),
        "antialiased": lambda x: F.interpolate(x, scale_factor=0.4, mode="bicubic", antialias=True),
    },
    "pooling": {
        "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
        "average pool": lambda x: F.avg_pool2d(x, 3, 1, 1),
        "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, 5),
    },
    "norms": {
        "instance norm": F.instance_norm,
        "group norm": lambda x: F.group_norm(x, max(x.shape[1] // 8, 1)),
        "batch statistics": lambda x: F.batch_norm(x, None, None, training=True),
    },
}
FLOATS_ONLY = ("variance", "softmax", "softmax of columns", "layer norm", "quantile")


def products(size):
    def matmul(*shapes, dtype=torch.float32):
        return lambda: (torch.matmul, [(randn(*shape) * 9).to(dtype) for shape in shapes])

    m, n, k = size(600), size(600), size(600)
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64):
        yield f"matmul, {dtype}".replace("torch.", ""), matmul((m, k), (k, n), dtype=dtype)
    yield "matmul, small", matmul((size(60), 96), (96, size(100)))
    yield "matmul, three columns", matmul((size(40_000), 64), (64, 3))
    yield "matmul, depth of three", matmul((size(3000), 3), (3, size(500)))
    yield "matmul, batched", matmul((size(200), 50, 40), (1, 40, size(50)))
    yield "matrix by vector, float64", matmul((size(2000), k), (k,), dtype=torch.float64)
    yield "Gram matrix", lambda: (lambda x: x @ x.mT, [randn(4, size(100), size(5000))])
    yield "distances", lambda: (torch.cdist, [randn(size(1000), 20), randn(size(1000), 20)])
    for name, queries, keys in (("", size(500), size(500)), (", one query", 1, size(3000))):
        for dtype in (torch.float32, torch.float64):
            shapes = [(2, 8, queries, 64), (2, 2, keys, 64), (2, 2, keys, 64)]
            attention = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
            yield (
                f"attention{name}, {dtype}".replace("torch.", ""),
                lambda shapes=shapes, dtype=dtype, own=attention: (
                    own,
                    [randn(*s, dtype=dtype) for s in shapes],
                ),
            )


def convolutions(size):
    def layer(module, *shape, dtype=torch.float32):
        return lambda: (module().to(dtype), [randn(*shape, dtype=dtype)])

    h, w, t = size(56), size(56), size(4000)
    yield "3×3", layer(lambda: nn.Conv2d(64, 96, 3, padding=1), 2, 64, h, w)
    yield "3×3, float64", layer(lambda: nn.Conv2d(64, 64, 3, padding=1), 1, 64, h, w, dtype=torch.float64)
    yield "5×5", layer(lambda: nn.Conv2d(64, 64, 5, padding=2), 1, 64, h, w)
    yield "1×7", layer(lambda: nn.Conv2d(128, 128, (1, 7), padding=(0, 3)), 1, 128, h, w)
    yield "dilated", layer(lambda: nn.Conv2d(128, 128, 3, dilation=2, padding=2), 1, 128, h, w)
    yield "depthwise", layer(lambda: nn.Conv2d(96, 96, 7, padding=3, groups=96), 2, 96, h, w)
    yield "one channel", layer(lambda: nn.Conv2d(1, 1, 5, padding=2), 1, 1, size(1000), size(1000))
    yield "to one channel", layer(lambda: nn.Conv2d(32, 1, 3, padding=1), 1, 32, 3 * h, 3 * w)
    yield "patches", layer(lambda: nn.Conv2d(3, 384, 16, 16), 2, 3, 4 * h, 4 * w)
    yield "transposed", layer(lambda: nn.ConvTranspose2d(64, 32, 2, 2), 2, 64, h, w)
    yield "3-D", layer(lambda: nn.Conv3d(48, 48, 3, padding=1), 1, 48, size(12), h // 2, w // 2)
    yield "1-D", layer(lambda: nn.Conv1d(96, 96, 3, padding=1), 2, 96, t)
    yield "1-D, long filter", layer(lambda: nn.Conv1d(64, 64, 11, dilation=5, padding=25), 1, 64, t)
    yield "1-D, filter bank", layer(lambda: nn.Conv1d(1, 80, 251, 10), 1, 1, 20 * t)
    yield "1-D, one channel", layer(lambda: nn.Conv1d(1, 1, 101), 2, 1, 50 * t)
    yield "1-D, transposed", layer(lambda: nn.ConvTranspose1d(128, 64, 16, 8, 4), 1, 128, t // 4)


def lookups(size):
    rows, count = size(50_000), size(40_000)

    def bag(width, mode, length):
        offsets = lambda: F.pad(randint(count, (count // length,)).sort()[0], (1, 0))  # noqa: E731
        return lambda: (nn.EmbeddingBag(rows, width, mode=mode), [randint(rows, (count,)), offsets()])

    yield "bags", bag(48, "sum", 20)
    yield "bags, mean of few", bag(128, "mean", 3)
    yield "bags, narrow maxima", bag(8, "max", 50)
    yield "embedding", lambda: (nn.Embedding(rows, 100), [randint(rows, (count,))])
    yield (
        "index_add",
        lambda: (
            lambda x, i, y: x.index_add(0, i, y),
            [randn(rows, 32), randint(rows, (count,)), randn(count, 32)],
        ),
    )
    yield (
        "scatter_add",
        lambda: (
            lambda x, i, y: x.scatter_add(1, i, y),
            [randn(64, 1000), randint(1000, (64, count)), randn(64, count)],
        ),
    )
    yield "columns by index", lambda: (lambda x, i: x[:, i], [randn(100, rows), randint(rows, (count // 4,))])
    yield (
        "RoiAlign",
        lambda: (
            lambda x, boxes: torchvision.ops.roi_align(x, boxes, 7, sampling_ratio=2),
            [randn(1, 128, 80, 80), F.pad(torch.rand(size(200), 2, 2).cumsum(1).flatten(1) * 40, (1, 0))],
        ),
    )


def spectra(size):
    def power(n, rows, transform=torch.fft.rfft):
        return lambda: (lambda x: transform(x).abs(), [randn(rows, n)])

    yield "rfft of 512", power(512, size(2000))
    yield "rfft of 4096", power(4096, size(200))
    yield "rfft of any length", power(size(3000) | 1, size(50))
    yield "rfft of one long row", power(2**18, 1)
    yield "fft2", lambda: (lambda x: torch.fft.fft2(x).real, [randn(size(30), 128, 128)])

    def filtered(x, window):
        spectrum = torch.stft(x, 1024, 256, window=window, return_complex=True)
        return torch.fft.irfft(spectrum * spectrum.abs(), dim=1)

    yield "stft and back", lambda: (filtered, [randn(2, size(100_000)), torch.hann_window(1024)])


def cases(seed):
    draws = random.Random(seed)
    found = {}

    def size(about):
        return round(about * draws.uniform(0.7, 1.4))

    def add(family, name, function, makers, kinds, change=lambda x: [x]):
        for kind in kinds:
            found[f"{name}, {kind}"] = Case(family, lambda make=makers[kind]: (function, change(make())))

    matrices, images = tensors(size)
    for name in MAPS:
        add("maps", name, function_of(name), matrices, ("large", "float64"))
    for name in OF_FRACTIONS:
        add("maps", name, function_of(name), matrices, ("large", "float64"), lambda x: [x.sigmoid()])
    for name in PAIRS:
        kinds = matrices if name == "add" else ("large", "int64" if name in PAIRS[:5] else "float64")
        add("maps", name, function_of(name), matrices, kinds, lambda x: [x, x.flip(0) + 2])
    for family, functions in (("reductions", ALONG_ROWS), ("ordering", ORDERING), ("copies", COPIES)):
        for name, function in functions.items():
            kinds = [kind for kind in matrices if kind != "int64" or name not in FLOATS_ONLY]
            add(family, name, function, matrices, [k for k in kinds if (name, k) != ("quantile", "bfloat16")])
    for family, functions in OF_IMAGES.items():
        for name, function in functions.items():
            add(family, name, function, images, images)
    for family in (products, convolutions, lookups, spectra):
        found |= {name: Case(family.__name__, build) for name, build in family(size)}
    return found
