"""A whole step of training, as a model that `strop bench` can check and time."""

from collections.abc import Callable
from typing import Any

import torch

from strop._cli.models import Model
from strop._errors import Error
from strop._torch.private import pytree

_RATE = 1e-12
"""AdamW does all its work, but the weights barely move, so that any step can be checked against the first."""


def _turn_dropout_off(module: torch.nn.Module) -> None:
    """Engines draw different numbers."""
    for layer in module.modules():
        names = ["p"] if "Dropout" in type(layer).__name__ or "Stochastic" in type(layer).__name__ else []
        for name in (*names, "dropout", "drop_prob", "attention_dropout"):
            if isinstance(getattr(layer, name, None), float):
                setattr(layer, name, 0.0)


class TrainingStep(torch.nn.Module):
    """Forward, backward and AdamW. It returns the first result, and the first parameter's gradient."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        _turn_dropout_off(module)
        self.module = module.train().requires_grad_()
        self._optimiser = torch.optim.AdamW(module.parameters(), lr=_RATE)
        self._parts: list[Callable[..., Any]] = [module, self._optimiser.step]
        self._target: torch.Tensor | None = None

    def compiled_by(self, compile_part: Callable[[Any], Any]) -> "TrainingStep":
        self._optimiser.state.clear()  # which has the layouts that the weights had
        self._parts = list(map(compile_part, self._parts))
        return self

    def forward(self, *inputs: Any) -> Any:
        run, update = self._parts
        self._optimiser.zero_grad()
        with torch.enable_grad():
            result = next(x for x in pytree.tree_leaves(run(*inputs)) if getattr(x, "requires_grad", False))
            if self._target is None:
                generator = torch.Generator().manual_seed(0)
                self._target = torch.randn(result.shape, generator=generator).to(result.device)
            torch.nn.functional.mse_loss(result.float(), self._target).backward()
        update()
        return result.detach(), next(p.grad for p in self.module.parameters() if p.grad is not None)


def in_training(load: Callable[[], Model]) -> Model:
    model = load()
    if not isinstance(model.source, torch.nn.Module) or not list(model.source.parameters()):
        raise Error("--train needs a PyTorch module that has parameters")
    return Model(TrainingStep(model.source), model.inputs)
