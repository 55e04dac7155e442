"""A Ray cluster as a runner. Each node gets an actor, which only carries bytes to and from its worker."""

import atexit
import contextlib
import dataclasses
import importlib.util
import logging
import os
import socket
import threading
import urllib.parse
from typing import Any

from strop import _core
from strop._errors import Error, InputError

_USUAL_PORT = 10001
_SECONDS_TO_REACH = 8
_SECONDS_TO_START = 30
_SECONDS_TO_END = 3
_PIECE_BYTES = 8 << 20
_ATTEMPTS_TO_JOIN = 4


@dataclasses.dataclass(frozen=True)
class _Cluster:
    server: tuple[str, int] | None
    key: str | None
    worker: str | None


def _parse(url: str) -> _Cluster:
    try:
        parts = urllib.parse.urlsplit(url, allow_fragments=False)
        query = dict(
            urllib.parse.parse_qsl(parts.query.replace("+", "%2B"), strict_parsing=bool(parts.query))
        )
        if parts.path.strip("/") or query.keys() - {"key", "worker"} or (parts.netloc and not parts.hostname):
            raise ValueError("only a host, a port, 'key' and 'worker' can be given")
        server = (parts.hostname, parts.port or _USUAL_PORT) if parts.hostname else None
    except ValueError as error:
        raise InputError(
            f"runner {url!r} is not like ray://host:10001?key=NAME&worker=PATH: {error}"
        ) from error
    return _Cluster(server, query.get("key"), query.get("worker"))


def _cause_of(error: BaseException) -> str:
    """In one line. Ray's messages may hold another process's traceback, which ends with the cause."""
    cause = getattr(error, "cause", None) or error
    text = str(cause).strip() or type(cause).__name__
    return text.splitlines()[-1 if "Traceback (most recent call last)" in text else 0]


def _initialise(address: str) -> None:
    """Ray's head forks a server for each client while gRPC's threads run, which now and then kills it."""
    import ray

    for attempts_left in reversed(range(_ATTEMPTS_TO_JOIN)):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            return
        except ConnectionAbortedError:
            if not attempts_left:
                raise


class _Session:
    """This process's connection to Ray. It joins a cluster, and never starts one."""

    server: tuple[str, int] | None = None

    @classmethod
    def join(cls, server: tuple[str, int] | None) -> None:
        import ray

        if ray.is_initialized():
            if server not in (None, cls.server):
                raise InputError(
                    "this process is connected to Ray already: to use that cluster, give ray:// with no host"
                )
            return
        host, port = server or ("", 0)
        address = f"ray://{f'[{host}]' if ':' in host else host}:{port}" if server else "auto"
        try:
            if server:
                socket.create_connection(server, _SECONDS_TO_REACH).close()  # Ray would try for minutes
            _initialise(address)
        except (OSError, RuntimeError, ValueError) as error:
            where = address if server else "a Ray cluster that this machine is part of"
            raise InputError(f"cannot connect to {where}: {_cause_of(error)}") from error
        cls.server = server


def _relay_class() -> Any:
    """It is local so that Ray sends its code, and a node needs no Python package of strop's."""

    class Relay:
        def start(self, path: str | None) -> None:
            import subprocess

            if path is None and importlib.util.find_spec("strop"):
                path = importlib.import_module("strop._worker").PATH
            self.near, far = socket.socketpair()
            with far:
                self.process = subprocess.Popen(
                    [path or "strop-worker"], stdin=far.fileno(), stdout=far.fileno()
                )

        def send(self, data: bytes) -> None:
            self.near.sendall(data)

        def receive(self, most: int) -> bytes:
            return self.near.recv(most)

    return Relay


class _Link:
    """Carries bytes both ways, until either end goes. The runner then finds its socket closed, and learns
    why by connecting again."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._near, self.far = socket.socketpair()
        self._threads = [
            threading.Thread(target=way, daemon=True) for way in (self._send_all, self._receive_all)
        ]
        atexit.register(self._close)  # which comes before Ray's own, whose threads would die under ours
        for thread in self._threads:
            thread.start()

    # After `ray.shutdown()`, any call of Ray's would start a new cluster. Its client raises plain Exceptions.
    def _send_all(self) -> None:
        import ray

        with contextlib.suppress(Exception):
            while (data := self._near.recv(_PIECE_BYTES)) and ray.is_initialized():
                ray.get(self._actor.send.remote(data))
        self._hang_up()
        with contextlib.suppress(Exception):
            if ray.is_initialized():
                ray.kill(self._actor)
        self._threads[1].join()
        self._near.close()
        atexit.unregister(self._close)

    def _receive_all(self) -> None:
        import ray

        with contextlib.suppress(Exception):
            while ray.is_initialized() and (data := ray.get(self._actor.receive.remote(_PIECE_BYTES))):
                self._near.sendall(data)
        self._hang_up()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):  # it is closed already
            self._near.shutdown(socket.SHUT_RDWR)

    def _close(self) -> None:
        if self._threads[0].is_alive():  # in a forked child it is not, and the socket is the parent's
            self._hang_up()
            self._threads[0].join(_SECONDS_TO_END)


@dataclasses.dataclass(frozen=True)
class _Node:
    identity: str
    name: str
    claim: dict[str, Any]
    """The resources that its actor holds."""
    worker: str | None
    process: int = dataclasses.field(default_factory=os.getpid)

    def connect(self) -> int | str:
        """A socket to a new worker, or why there is none."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if os.getpid() != self.process:
            return "Ray cannot be used in a forked child"
        if not ray.is_initialized():
            return "the connection to Ray has ended"
        actor = None
        try:
            place = NodeAffinitySchedulingStrategy(self.identity, soft=False)
            actor = (
                ray.remote(_relay_class())
                .options(scheduling_strategy=place, max_concurrency=2, **self.claim)
                .remote()
            )
            ray.get(actor.start.remote(self.worker), timeout=_SECONDS_TO_START)
        except Exception as error:  # noqa: BLE001 - it becomes the runner's message
            if actor is not None and isinstance(error, TimeoutError):
                ray.kill(actor)
                return f"no worker started in {_SECONDS_TO_START} s: the node is lost, or in use"
            return _cause_of(error)
        return _Link(actor).far.detach()


def _claim(key: str, amount: float, gpus: float) -> dict[str, Any]:
    """Ray shows an actor only the GPUs that it claims, and has options of their own for its own resources."""
    claim: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus}
    return claim | (
        {f"num_{key.lower()}s": amount} if key in ("CPU", "GPU") else {"resources": {key: amount}}
    )


def _nodes(cluster: _Cluster, for_gpu: bool) -> tuple[list[_Node], list[_Node]]:
    """Those that measure, and those that only compile. The first are claimed whole, to keep others off."""
    import ray

    alive = [node for node in ray.nodes() if node["Alive"]]
    devices, builders = [], []
    wanted = cluster.key or ("GPU" if for_gpu else "CPU")
    for node in alive:
        resources, name = node["Resources"], f"Ray node {node['NodeID'][:8]} at {node['NodeManagerAddress']}"
        if (amount := resources.get(wanted, 0)) > 0:
            claim = _claim(wanted, amount, resources.get("GPU", 0) if for_gpu else 0)
            devices.append(_Node(node["NodeID"], name, claim, cluster.worker))
        elif resources.get("CPU", 0) > 0:
            builders.append(_Node(node["NodeID"], name, {"num_cpus": 0}, None))
    if not devices:
        own = ("CPU", "GPU", "memory", "object_store_memory")
        keys = {key for node in alive for key in node["Resources"] if key not in own and ":" not in key}
        raise InputError(
            f"no Ray node has the resource {wanted!r}; "
            f"the keys are {', '.join(sorted(keys)) or 'none'}. "
            """A node gets one from `ray start --resources '{"NAME": 1}'`."""
        )
    return devices, builders


def runner_over_ray(url: str, for_gpu: bool) -> _core.Runner:
    cluster = _parse(url)
    if importlib.util.find_spec("ray") is None:
        raise Error("a ray:// runner needs Ray: pip install 'strop[ray]'")
    _Session.join(cluster.server)
    devices, builders = ([(node.name, node.connect) for node in nodes] for nodes in _nodes(cluster, for_gpu))
    return _core.runner_over_sockets(devices, builders, True)
