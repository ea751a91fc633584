"""What this machine offers a run: memory, a device and threads."""

import contextlib
import functools
import logging
import math
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from unity_rl.errors import BadInputError
from unity_rl.settings.config import Config
from unity_rl.spec import Array, BrainSpec

log = logging.getLogger(__name__)
_CPU = torch.device("cpu")
_CORES = torch.get_num_threads()  # before a run sets it: the physical cores, or OMP_NUM_THREADS
_LATER_RESERVATIONS = 2**29  # bytes, for the threads and libraries that a run loads after its memory is planned


class _CgroupFiles(NamedTuple):
    mount: str
    limit: str
    usage: str
    cached: tuple[str, ...]  # rows of memory.stat


_CGROUP_FILES = {  # by the controller in /proc/self/cgroup: version 2 names none
    "": _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupFiles(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def _any_reads_images(specs: Iterable[BrainSpec]) -> bool:
    return any(spec.reads_images for spec in specs)


def free_memory() -> float:
    """Return the bytes that this process can still take, within the machine's memory and any limit on it."""
    return max(min(psutil.virtual_memory().available, room_in_cgroups(), _room_under_ulimit()), 0)


def room_in_cgroups(root: Path = Path("/")) -> float:
    """Return the bytes left under the limits of a container, a service or a cluster's job, which Linux sets alike."""
    room = math.inf
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return room
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if files := _CGROUP_FILES.get(controllers):
            # A limit may be on any group above ours. In a container, only the top one may be visible.
            path = Path(group.lstrip("/"))
            for ancestor in (path, *path.parents):
                room = min(room, _room_in_cgroup(root / files.mount / ancestor, files))
    return room


def _room_in_cgroup(folder: Path, files: _CgroupFiles) -> float:
    try:
        limit = int((folder / files.limit).read_text())
        used = int((folder / files.usage).read_text())
    except (OSError, ValueError):  # no such group, or its limit is "max"
        return math.inf
    with contextlib.suppress(OSError):  # cached files count as used, but give way
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        used -= sum(int(statistics.get(name, 0)) for name in files.cached)
    return limit - used


def _room_under_ulimit() -> float:
    """Return the bytes left under `ulimit -v` and `ulimit -d`, which count memory that is reserved but unused too."""
    room = math.inf
    if sys.platform == "linux":
        process = psutil.Process()
        taken = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, taken.vms), (psutil.RLIMIT_DATA, taken.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                room = min(room, limit - used - _LATER_RESERVATIONS)
    return room


def _why_no_cuda() -> str | None:
    """Return the cause and the remedy, if there is an NVIDIA card that torch cannot use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]  # it comes with the driver
    try:
        cards = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    if not cards.strip() or torch.cuda.is_available():
        return None
    problem = f"torch {torch.__version__} cannot use the {cards.strip().splitlines()[0]}"
    if torch.version.cuda:
        return f"{problem}. It was built for CUDA {torch.version.cuda}: update the NVIDIA driver."
    return f"{problem}: it was built without CUDA. Install a CUDA build, as docs/performance.md says under GPU."


@functools.cache
def _mention_idle_card() -> None:
    if reason := _why_no_cuda():
        log.warning(f"{reason} Cameras and large networks learn faster on it. --device cpu hides this note.")


def choose_device(name: str, gains_from_gpu: bool) -> str:
    """Return the device that `auto` stands for, or check that torch can use the one that is named."""
    if name == "auto":
        _mention_idle_card()
        return "cuda" if gains_from_gpu and torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, NotImplementedError):
        reason = _why_no_cuda() if name.startswith("cuda") else None
        refusal = f"This torch cannot use the device '{name}' here. Pass --device cpu."
        raise BadInputError(f"{refusal}\n{reason}" if reason else refusal) from None
    return name


def choose_threads(config: Config, specs: Iterable[BrainSpec]) -> int:
    """Return the number of threads for torch.

    Small networks gain nothing from threads, and convolutions get the cores that the players leave.
    """
    spare = min(max((os.cpu_count() or 1) // 2 - config.env.num_envs + 1, 1), 8)
    return config.run.threads or (spare if _any_reads_images(specs) else 1)


def spare_cores(config: Config) -> int:
    """Return the number of cores for a captured update.

    One player's core counts, since a quick player leaves it idle for most of an update.
    """
    return config.run.threads or min(max(_CORES - config.env.num_envs + 1, 1), 4)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treat denormal floats as zero meanwhile.

    Idle units' Adam moments decay into them, and they are slow. ONNX Runtime resets the flag, so set it late.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def keep_freed_memory() -> None:
    """Have the allocator keep the large blocks that an update frees, or the system clears their pages for each update.

    glibc hands back less once it has seen a larger block freed, up to 32 MiB: see M_MMAP_THRESHOLD in mallopt(3).
    """
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


def upload(array: Array, device: torch.device) -> Tensor:
    """Return the array as a tensor on that device.

    A GPU gets it from pinned memory: only then is the copy queued, rather than made after waiting for the GPU's earlier
    work.
    """
    tensor = torch.from_numpy(array if array.flags.carray else array.copy())
    if device == _CPU:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
