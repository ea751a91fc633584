"""A real two-node Ray cluster, in a namespace that has only loopback and takes its processes with it."""

import contextlib
import os
import secrets
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Given 127.0.0.1, Ray would look for a public address instead.
HEAD, WORKER = "127.0.0.2", "127.0.0.3"
# The `ray` program. It joins a cluster only with this switch on, and what it starts should have it off.
RAY = """
from ray._private import ray_constants
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = {joins}
main()
"""


def why_no_namespace():
    if not shutil.which("unshare"):
        return "Ray is run only in a network namespace, which needs Linux and its `unshare` program"
    tried = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return f"this system allows no network namespace: {tried.stderr.strip()}" if tried.returncode else None


def is_isolated():
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    return os.getpid() == 1 and up <= {"lo"}


def raise_loopback():
    import fcntl

    assert is_isolated(), "this must run under UNSHARE"
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def is_running(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def players(under=None):
    """The stand-in players in this namespace, without their watchdogs."""
    found = []
    for process in under.children(recursive=True) if under else psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            found += [process] * ("unity_rl.scenes" in line and "watchdog.py" not in line and is_running(process))
    return found


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {condition}"
        time.sleep(0.1)
    return result


class Cluster(contextlib.ExitStack):
    head_address, worker_address = HEAD, WORKER
    head_cpus = 1
    on_worker = ()  # the start of a command that runs on the worker node

    @property
    def address(self):
        return f"{self.head_address}:6379"

    def connect_nodes(self):
        """Make the network between the nodes. On loopback there is one already."""

    def __enter__(self):
        raise_loopback()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)))
        # With this file Ray asks no metadata address which cloud it is in. Without a URL it cannot report that
        # reports are off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(RAY_TMPDIR=str(self.folder), RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="")
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray's processes look for a public address
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        try:
            self.connect_nodes()
            as_head = ["--head", "--port=6379", "--include-dashboard=false", "--no-monitor"]
            self.head = self._start(self.head_address, f"--num-cpus={self.head_cpus}", *as_head)
            self.worker = self._start(self.worker_address, "--num-cpus=1", f"--address={self.address}")
        except BaseException:
            self.close()
            raise
        return self

    def cache(self, node):
        return self.folder / node

    def _start(self, node, *arguments):
        is_worker = node == self.worker_address
        command = [
            *(self.on_worker if is_worker else ()),
            sys.executable,
            "-c",
            RAY.format(joins=is_worker),
            "start",
            "--block",
            f"--node-ip-address={node}",
        ]
        command += ["--include-log-monitor=false"]
        command += ["--num-gpus=0", "--object-store-memory=200000000", "--disable-usage-stats"]
        own = {"HOME": self.folder, "XDG_CACHE_HOME": self.cache(node)}
        own |= {"PYTHONUNBUFFERED": "1", "RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        own["RAY_worker_niceness"] = "0"  # at Ray's usual 15, a busy machine starves them
        log = self.folder / f"{node}.log"
        with log.open("w") as output:
            process = psutil.Popen([*command, *arguments], env=os.environ | own, stdout=output, stderr=output)
        self.callback(kill, process)
        eventually(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process


def kill(node):
    """All of its processes at once, as a power cut would."""
    if is_running(node):
        for process in [node, *node.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        node.wait()
