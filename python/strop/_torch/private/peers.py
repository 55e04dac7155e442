"""What the benchmark's peers need."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
torchscript_has_llvm = torch._C._llvm_enabled


def configure_inductor(**settings: Any) -> None:
    from torch._inductor import config

    for name, value in settings.items():
        setattr(config, name, value)


def inductor_has_vectors() -> bool:
    from torch._inductor import cpu_vec_isa

    return bool(cpu_vec_isa.pick_vec_isa())


def inductor_code(compiled: Callable[..., Any], inputs: Sequence[Any]) -> str:
    from torch._inductor.utils import run_and_get_code

    return "\n".join(run_and_get_code(compiled, *inputs)[1])
