"""What this machine offers a run: memory, a device and threads."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil
import torch

from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError
from unity_rl.spec import BrainSpec


def _read_images(specs: Iterable[BrainSpec]) -> bool:
    return any(spec.sensors[index].kind == "image" for spec in specs for index in spec.sensed)


def free_memory() -> float:
    """A container's limit can be far below what the machine has."""
    limit = Path("/sys/fs/cgroup/memory.max")
    capped = int(text) if limit.is_file() and (text := limit.read_text().strip()).isdecimal() else math.inf
    return min(psutil.virtual_memory().available, capped)


def choose_device(name: str, specs: Iterable[BrainSpec]) -> str:
    if name == "auto":  # small vector networks run faster on the CPU
        return "cuda" if _read_images(specs) and torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, NotImplementedError):
        raise BadInputError(f"This torch cannot use the device '{name}' here. Pass --device cpu.") from None
    return name


def choose_threads(config: Config, specs: Iterable[BrainSpec]) -> int:
    """Small networks gain nothing from threads, and convolutions get the cores that the players leave."""
    spare = min(max((os.cpu_count() or 1) // 2 - config.env.num_envs + 1, 1), 8)
    return config.run.threads or (spare if _read_images(specs) else 1)


@contextlib.contextmanager
def flushing_denormals() -> Iterator[None]:
    """Idle units' Adam moments decay into these, which are slow. ONNX Runtime resets the flag, so set it late."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
