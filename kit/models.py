"""Two of the suite's architectures in plain PyTorch, for a machine without torchvision and transformers."""

import torch
from strop._cli.architectures import make_lifelike
from torch import nn


def convolution(inputs, outputs, side, stride=1):
    return [nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.branch = nn.Sequential(
            *(*convolution(inputs, width, 1), nn.ReLU()),
            *(*convolution(width, width, 3, stride), nn.ReLU()),
            *convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(
            *convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        )

    def forward(self, x):
        return (self.branch(x) + self.shortcut(x)).relu()


def resnet50():
    layers, channels = [*convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    make_lifelike(model, {"x": (x := torch.randn(1, 3, 224, 224))})
    return model, (x,)


def encoder(words, width, heads, depth, tokens):
    layers = (
        nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)
        for _ in range(depth)
    )
    model = nn.Sequential(nn.Embedding(words, width), nn.LayerNorm(width), *layers)
    return model.eval(), (torch.randint(words, (1, tokens)),)


def bert():
    return encoder(30522, 768, 12, 12, 128)


def tiny():
    """Small enough for the stand-in."""
    return encoder(100, 16, 2, 1, 8)
