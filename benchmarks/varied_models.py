"""Models of `varied.py` that no library has by name, as `varied_models.py:function` for `strop bench`."""

import itertools

import torch
import transformers
from torch import nn


class Recommender(nn.Module):
    """After DLRM: bags of ids and dense features meet in all their pairs."""

    def __init__(self, tables=8, rows=100_000, width=64):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        self.bottom = _perceptron(13, 256, width)
        self.top = _perceptron(width + (tables + 1) ** 2, 512, 256, 1)

    def forward(self, dense, ids, offsets):
        own = self.bottom(dense)
        features = torch.stack([own, *(bag(ids[i], offsets) for i, bag in enumerate(self.bags))], 1)
        return self.top(torch.cat([own, (features @ features.mT).flatten(1)], 1))


def _perceptron(*widths):
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def recommender(batch=256, ids=5120):
    offsets = nn.functional.pad(torch.randint(ids, (batch - 1,)).sort()[0], (1, 0))
    return Recommender().eval(), (torch.randn(batch, 13), torch.randint(100_000, (8, ids)), offsets)


class UNet(nn.Module):
    def __init__(self, widths=(3, 32, 64, 128)):
        super().__init__()

        def block(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(8, b), nn.SiLU())

        self.down = nn.ModuleList(block(a, b) for a, b in itertools.pairwise(widths))
        self.up = nn.ModuleList(block(a + b, a) for a, b in itertools.pairwise(widths[1:]))
        self.head = nn.Conv2d(widths[1], 2, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for block, skip in zip(reversed(self.up), skips[-2::-1], strict=True):
            x = block(torch.cat([skip, nn.functional.interpolate(x, scale_factor=2, mode="bilinear")], 1))
        return self.head(x)


def unet():
    return UNet().eval(), (torch.randn(1, 3, 192, 256),)


def hifigan():
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=256, initializer_range=0.03)
    return transformers.SpeechT5HifiGan(config).eval(), (torch.randn(1, 60, 80),)


def segformer():
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))
    return model.eval(), (torch.randn(1, 3, 320, 416),)


def whisper_encoder():
    return transformers.WhisperModel(transformers.WhisperConfig()).encoder.eval(), (torch.randn(1, 80, 3000),)
