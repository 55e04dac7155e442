"""An sshd and a Ray cluster of our own, in a network namespace that has nothing but loopback."""

import contextlib
import getpass
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SSH_PORT = 2222
RAY_CLIENT_PORT = 10001


class Network:
    """Closing it ends all that was started in it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.short_folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        """For sockets, whose paths must be short."""
        self.variables = {}
        self._started = []
        is_root = os.geteuid() == 0
        holder = subprocess.Popen(
            [
                "unshare",
                "--net",
                *["--map-current-user", "--keep-caps"] * (not is_root),
                "sh",
                "-c",
                "ip link set lo up && echo ready && exec cat",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            start_new_session=True,
        )
        self._started.append(holder)
        if holder.stdout.readline() != b"ready\n":
            raise PermissionError("this system gives us no network namespace")
        self._enter = [
            "nsenter",
            f"--target={holder.pid}",
            "--net",
            *["--user", "--preserve-credentials"] * (not is_root),
        ]

    def start(self, *command, **streams):
        # A proxy would be outside.
        variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            env=variables | self.variables,
            text=True,
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )
        self._started.append(process)
        return process

    def strop(self, *arguments):
        return self.start(Path(sys.executable).with_name("strop"), *arguments, "--json")

    def close(self):
        for process in reversed(self._started):
            if process.stdin:  # Ray's nodes then stop in good order
                process.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.short_folder.cleanup()


def start_sshd(network):
    """With throwaway keys. In the network, `ssh board` then reaches it, and finds strop-worker there."""
    folder = network.folder / "ssh"
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host board\n  HostName 127.0.0.1\n  Port {SSH_PORT}\n  User {getpass.getuser()}\n"
        f"Host *\n  IdentityFile {folder}/user\n  IdentityAgent none\n  UserKnownHostsFile {folder}/known\n"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
    network.variables["PATH"] = f"{folder}:{os.environ['PATH']}"
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{SSH_PORT}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"SetEnv HOME={folder} PATH={Path(sys.executable).parent}:/usr/bin:/bin\n"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # it confines itself there
    server = network.start("/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config")
    if "listening" not in (line := server.stderr.readline()):
        raise RuntimeError(f"sshd did not start: {line}")
    return server


def start_ray(network, keys):
    """A head, and a node for each key. Writing a node's number to the result's stdin kills that node."""
    home = network.folder / "home"
    home.mkdir()
    # Without this file, Ray asks the clouds' metadata servers where it is, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    network.variables |= {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # use 127.0.0.1, and ask no route to a public address
        "RAY_AUTH_MODE": "token",  # which its head leaves in that home
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # its handlers seem to kill a client's server now and then
        "RAY_TMPDIR": network.short_folder.name,
    }
    with open(network.folder / "ray.log", "w") as log:
        cluster = network.start(
            sys.executable, Path(__file__).with_name("ray_nodes.py"), *keys, stdin=subprocess.PIPE, stderr=log
        )
    address = cluster.stdout.readline().strip()
    if not address:
        raise RuntimeError(f"Ray did not start: {(network.folder / 'ray.log').read_text()}")
    network.variables["RAY_ADDRESS"] = address
    return cluster
