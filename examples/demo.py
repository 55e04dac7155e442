"""Classify a photograph with ResNet-18 under strop, eager PyTorch and ONNX Runtime, and time all three."""

import copy
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime
import skimage.data
import strop
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

MODEL = "timm/resnet18.a1_in1k"


def load_model() -> torch.nn.Module:
    try:
        hf_hub_download(MODEL, "config.json")
        return timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    except OSError as error:
        print(f"Cannot get {MODEL} from the Hugging Face hub ({type(error).__name__}).")
        print("Using random weights: the times hold, but the label means nothing.")
        return timm.create_model("resnet18").eval()


def onnxruntime_session(model: torch.nn.Module, image: torch.Tensor) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = os.path.join(folder, "model.onnx")
        torch.onnx.export(model, (image,), path, verbose=False)
        return onnxruntime.InferenceSession(path, options)


def milliseconds(engines: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The engines take turns, so that a noisy machine treats them alike."""
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(5):
        for name, call in engines.items():
            time.sleep(0.25)  # until the last engine's threads have stopped spinning
            for _ in range(10):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) * 1e3 for name, seconds in times.items()}


@torch.no_grad()
def main() -> None:
    model = load_model()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = transform(Image.fromarray(skimage.data.chelsea())).unsqueeze(0)  # a cat, from scikit-image

    fast = strop.compile(model, (image,), tune=5, strict=True)

    eager = copy.deepcopy(model).to(memory_format=torch.channels_last)
    channels_last = image.contiguous(memory_format=torch.channels_last)
    session = onnxruntime_session(model, image)
    feeds = {session.get_inputs()[0].name: image.numpy()}
    engines = {
        "strop": lambda: fast(image),
        "eager PyTorch": lambda: eager(channels_last),
        "ONNX Runtime": lambda: torch.from_numpy(session.run(None, feeds)[0]),
    }
    times = milliseconds(engines)
    labels = timm.data.ImageNetInfo()
    print(f"ResNet-18 on a photograph of a cat, {torch.get_num_threads()} threads:")
    for name, call in engines.items():
        probability, index = call()[0].softmax(0).max(0)
        label = labels.index_to_description(int(index))
        ratio = times[name] / times["strop"]
        print(f"  {name:14}{times[name]:7.2f} ms  {ratio:4.2f}x as long  {label} ({probability:.1%})")


if __name__ == "__main__":
    main()
