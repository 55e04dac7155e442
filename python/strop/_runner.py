"""Option `runner`: the machines that a model runs and is tuned on."""

import os
import weakref
from typing import Any

from strop import _core
from strop._locks import new_lock

_in_use: "weakref.WeakValueDictionary[tuple[str, bool], _core.Runner]" = weakref.WeakValueDictionary()
_lock = new_lock()


def url_of(runner: Any) -> str | None:
    """None for this machine. What `ray.init` returns stands for its connection."""
    if type(runner).__module__.partition(".")[0] == "ray" or runner == "ray":
        return "ray://"
    if runner is None or runner == "local":
        return None
    if not isinstance(runner, str) or not runner.startswith(("ssh://", "ray://")):
        raise ValueError(
            f"option 'runner' must be like ssh://user@host or ray://host:10001?key=NAME, not {runner!r}"
        )
    return runner


def connect(runner: Any, for_gpu: bool = False) -> _core.Runner | None:
    """Models share a connection while any of them lives, since a machine measures for only one at a time."""
    url = url_of(runner)
    if url is None:
        return None
    key = url, for_gpu and url.startswith("ray://")
    with _lock:
        connected = _in_use.get(key)
        if connected is not None:
            return connected
        if url.startswith("ssh://"):
            connected = _core.runner_over_ssh(os.fsencode(url))
        else:
            from strop._ray import runner_over_ray

            connected = runner_over_ray(url, for_gpu)
        _in_use[key] = connected
        return connected
