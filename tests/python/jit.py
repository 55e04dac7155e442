"""TorchScript's entry points. PyTorch 2.16 still has them, but no longer under `torch.jit`."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["freeze", "load", "save", "script", "trace"]
