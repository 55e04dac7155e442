"""Frees a GPU's memory when a program is gone. The runtime cannot tell whether the thread that drops one is
capturing a CUDA graph, which a free would break, so it leaves that to this module or to its next call."""

import sys
import weakref

from strop import _core


def is_capturing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class _Witness:
    """It lives as long as a program."""


def _free() -> None:
    if not is_capturing():
        _core.free_device_memory()


def free_after(program: _core.CompiledFlow | _core.OnnxSession | _core.Loaded) -> None:
    _core.keep_alive(program, witness := _Witness())
    weakref.finalize(witness, _free).atexit = False
