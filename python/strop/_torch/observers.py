"""Telling whoever is looking which graphs run."""

from strop._torch.partition import Partition

observers: list[list[Partition | str]] = []
"""Each of these lists gets every graph that runs, or the reason why it runs in PyTorch as a whole."""


def observe(graph: Partition | str) -> None:
    for seen in observers:
        seen.append(graph)
