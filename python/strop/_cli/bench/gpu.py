"""Benchmarks on a CUDA device."""

from collections.abc import Callable

from strop._cli.bench.setup import Ready
from strop._cli.bench.turns import Call
from strop._cli.models import Model
from strop._errors import Error


def require_cuda() -> str:
    """Returns the device's name. All engines compute float32 in float32, which cuDNN by itself would not."""
    import torch

    if not torch.cuda.is_available():
        raise Error("--device cuda: PyTorch finds no CUDA device")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return torch.cuda.get_device_name()


def on_cuda(load: Callable[[], Model]) -> Model:
    require_cuda()
    model = load()
    if not hasattr(model.source, "cuda"):
        raise Error("--device cuda needs a PyTorch module")
    return Model(model.source.cuda(), {name: x.cuda() for name, x in model.inputs.items()})


def until_done(call: Call) -> Call:
    """A call that returns when the device has its results."""
    import torch

    def waiting() -> object:
        result = call()
        torch.cuda.synchronize()
        return result

    return waiting


def with_waits(ready: Ready) -> Ready:
    return Ready(lambda: until_done(ready.new_call()), ready.facts)
