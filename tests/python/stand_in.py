"""CUDA for tests: a real device if STROP_TEST_GPU is set, and otherwise the stand-in of tests/cuda."""

import ctypes
import functools
import os
from pathlib import Path

LIBRARY = str(Path(__file__).parents[2] / "build/libcuda_stand_in.so")
HAS_GPU = bool(os.environ.get("STROP_TEST_GPU"))
DEVICE = "cuda" if HAS_GPU else "cpu"


class State(ctypes.Structure):
    """As in tests/cuda/stand_in.h."""

    counts = ("launches", "graph_launches", "waits", "allocated_bytes", "uploaded_bytes", "last_stream")
    _fields_ = [(name, ctypes.c_int64) for name in (*counts, "is_lenient", "refuses_graphs")]


def state():
    return State.in_dll(ctypes.CDLL(LIBRARY), "stand_in_state")


def pretend():
    """From now on, the host's tensors pass for those of the stand-in's first device."""
    import torch
    from strop._torch import cuda

    os.environ.update(STROP_CUDA_DRIVER=LIBRARY, STROP_NVRTC=LIBRARY)
    state().is_lenient = 1
    cuda.device_of = lambda x: x.device if isinstance(x, torch.Tensor) else None
    cuda.current_stream = lambda device: 0


def on_a_device(test):
    from support import in_own_process

    @functools.wraps(test)
    def run(**arguments):
        pretend()
        test(**arguments)

    return test if HAS_GPU else in_own_process(run)
