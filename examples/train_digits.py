"""Train a small convolutional network on scikit-learn's digits, in eager PyTorch and under strop."""

from collections.abc import Callable
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn

EPOCHS = 8
BATCH = 64
HELD_OUT = 400


def new_network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 10))


def accuracy_after_training(compile_part: Callable[[Any], Any]) -> float:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    held_out, training = torch.randperm(len(labels)).tensor_split([HELD_OUT])

    network = new_network()
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)
    run, step = compile_part(network), compile_part(optimiser.step)
    for _ in range(EPOCHS):
        for batch in training[torch.randperm(len(training))].split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(run(images[batch]), labels[batch]).backward()
            step()
    network.eval()
    with torch.no_grad():
        return float((run(images[held_out]).argmax(1) == labels[held_out]).float().mean())


def with_strop(part: Any) -> Any:
    return torch.compile(part, backend="strop", options={"strict": True})


if __name__ == "__main__":
    print(f"eager {accuracy_after_training(lambda part: part):.1%}")
    print(f"strop {accuracy_after_training(with_strop):.1%}")
