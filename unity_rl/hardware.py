"""What this machine offers a run: memory, a device and threads."""

import contextlib
import functools
import logging
import math
import os
import platform
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil
import torch
from torch import Tensor

from unity_rl.errors import BadInputError
from unity_rl.settings.config import Config
from unity_rl.spec import Array, BrainSpec

log = logging.getLogger(__name__)
_CPU = torch.device("cpu")
_CORES = torch.get_num_threads()  # before a run sets it: the physical cores, or OMP_NUM_THREADS


def gains_from_capture(device: torch.device) -> bool:
    """Only x86 is measured. Elsewhere torch's matrix products may be the faster, as with Apple's Accelerate."""
    return device == _CPU and platform.machine().lower() in ("x86_64", "amd64")


def _read_images(specs: Iterable[BrainSpec]) -> bool:
    return any(spec.reads_images for spec in specs)


def free_memory() -> float:
    """A container's limit can be far below what the machine has."""
    limit = Path("/sys/fs/cgroup/memory.max")
    capped = int(text) if limit.is_file() and (text := limit.read_text().strip()).isdecimal() else math.inf
    return min(psutil.virtual_memory().available, capped)


def _why_no_cuda() -> str | None:
    """The cause and the remedy, if there is an NVIDIA card that torch cannot use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]  # it comes with the driver
    try:
        cards = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    if not cards.strip() or torch.cuda.is_available():
        return None
    found = f"torch {torch.__version__} cannot use the {cards.strip().splitlines()[0]}"
    if torch.version.cuda:
        return f"{found}. It was built for CUDA {torch.version.cuda}: update the NVIDIA driver."
    return f"{found}: it was built without CUDA. Install a CUDA build, as docs/performance.md says under GPU."


@functools.cache
def _mention_idle_card() -> None:
    if reason := _why_no_cuda():
        log.warning(f"{reason} Only policies that read images gain from it. --device cpu hides this note.")


def choose_device(name: str, specs: Iterable[BrainSpec]) -> str:
    if name == "auto":  # small vector networks run faster on the CPU
        _mention_idle_card()
        return "cuda" if _read_images(specs) and torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, NotImplementedError):
        reason = _why_no_cuda() if name.startswith("cuda") else None
        refusal = f"This torch cannot use the device '{name}' here. Pass --device cpu."
        raise BadInputError(f"{refusal}\n{reason}" if reason else refusal) from None
    return name


def choose_threads(config: Config, specs: Iterable[BrainSpec]) -> int:
    """In torch, small networks gain nothing from threads, and convolutions get the cores that the players leave."""
    spare = min(max((os.cpu_count() or 1) // 2 - config.env.num_envs + 1, 1), 8)
    return config.run.threads or (spare if _read_images(specs) else 1)


def spare_cores(config: Config) -> int:
    """For a captured update. One player's core counts, since a quick player leaves it idle for most of an update."""
    return config.run.threads or min(max(_CORES - config.env.num_envs + 1, 1), 4)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Idle units' Adam moments decay into these, which are slow. ONNX Runtime resets the flag, so set it late."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def upload(array: Array, device: torch.device) -> Tensor:
    """Only from pinned memory is a copy queued, rather than made after waiting for the GPU's earlier work."""
    tensor = torch.from_numpy(array if array.flags.carray else array.copy())
    if device == _CPU:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
