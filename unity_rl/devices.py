"""Takes arrays to the device that learns."""

import torch
from torch import Tensor

from unity_rl.spec import Array

_CPU = torch.device("cpu")


def upload(array: Array, device: torch.device) -> Tensor:
    """Only from pinned memory is a copy queued, rather than made after waiting for the GPU's earlier work."""
    tensor = torch.from_numpy(array if array.flags.carray else array.copy())
    if device == _CPU:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
