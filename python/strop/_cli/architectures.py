"""Models by the name of their architecture, with random weights."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from strop._cli.inputs import Built
from strop._errors import Error

SUITE = (
    *("resnet18", "resnet50", "vgg16", "mobilenet_v2", "efficientnet_b0", "convnext_tiny"),
    *("bert", "vit", "gpt2", "lstm"),
)


def _from_torchvision(name: str) -> Built | None:
    import torchvision

    if name not in torchvision.models.list_models():
        return None
    builder = torchvision.models.get_model_builder(name)
    settings: dict[str, Any] = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    if "weights_backbone" in inspect.signature(builder).parameters:
        settings["weights_backbone"] = None  # or it would be downloaded
    transforms = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    crop = list(getattr(transforms, "crop_size", None) or [224])
    sides = crop if len(crop) == 2 else 2 * crop
    frames = [16] if ".video." in builder.__module__ else []
    return builder(**settings), {"x": [1, 3, *frames, *sides]}


def _from_timm(name: str) -> Built | None:
    import timm

    if not timm.is_model(name):
        return None
    module = timm.create_model(name.partition(".")[0])
    return module, {"x": [1, *module.pretrained_cfg["input_size"]]}


def _from_transformers(name: str) -> Built | None:
    from strop._cli.transformer import new_transformer

    return new_transformer(name)


def _lstm() -> Built:
    import torch

    return torch.nn.LSTM(512, 512, num_layers=2, batch_first=True), {"input": [1, 64, 512]}


LIBRARIES: dict[str, Callable[[str], Built | None]] = {
    "torchvision": _from_torchvision,
    "timm": _from_timm,
    "transformers": _from_transformers,
}


def architecture(text: str) -> Built:
    """`text` is "library:name", or a name for the first library that has it."""
    library, _, name = text.lower().rpartition(":")
    if text.lower() == "lstm":
        return _lstm()
    searched = [library] if library else [each for each in LIBRARIES if importlib.util.find_spec(each)]
    for each in searched:
        if built := LIBRARIES[each](name):
            return built
    where = " or ".join(searched) or "a library that is installed"
    raise Error(f"{text}: there is no such file, and no architecture of that name in {where}")


def make_lifelike(module: Any, inputs: dict[str, Any]) -> None:
    """Adds noise to constant parameters, and calibrates the batch norms. As they are initialised, layer
    scales and last gains are about zero and activations vanish, which would hide a wrong result."""
    import torch

    from strop._torch.private import BatchNorm

    norms = [layer for layer in module.modules() if isinstance(layer, BatchNorm)]
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.is_floating_point() and parameter.numel() and parameter.min() == parameter.max():
                parameter += 0.1 * torch.randn_like(parameter)
        if not norms:
            return
        # Several images even at batch 1, where a pooled feature would have no variance.
        batch = [
            torch.randn(4, *x.shape[1:]) if x.is_floating_point() else x[[0] * 4] for x in inputs.values()
        ]
        for norm in norms:
            norm.train().momentum = 1.0
            if norm.bias is not None:
                norm.bias.add_(0.5)  # or a deep stack of them is chaotic, and magnifies every rounding
        module(*batch)
        module.eval()
