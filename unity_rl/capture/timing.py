"""Finds out whether a replay beats torch on this processor. It is timed once, and the result is kept."""

import contextlib
import functools
import json
import logging
import platform
import timeit

import onnxruntime
import torch
from torch import Tensor

from unity_rl.capture.replay import Captured
from unity_rl.files import checksummed, state_folder, write_atomically

log = logging.getLogger(__name__)
WIDTH, LAYERS, TURNS = 128, 3, 30


@functools.cache
def replay_is_faster() -> bool:
    """Return whether ONNX Runtime computes a small network's gradients sooner than torch does on this machine."""
    machine = f"{platform.node()} {platform.machine()} torch {torch.__version__} onnxruntime {onnxruntime.__version__}"
    file = state_folder() / "timings" / f"{checksummed(machine)}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # not timed yet, or the file is damaged
        return bool(json.loads(file.read_bytes())["speed_up"] > 1)
    speed_up = measure_speed_up()
    log.info(f"On this machine a captured update runs at {speed_up:.1f} times torch's speed, as noted in {file}.")
    with contextlib.suppress(OSError):  # it is then timed again in the next run
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps({"speed_up": speed_up}).encode())
    return speed_up > 1


def measure_speed_up() -> float:
    """Return torch's time over a replay's. They take turns, and each counts with its best, in case of other work."""
    generator = torch.Generator().manual_seed(0)  # the run's own must not move
    inputs, *weights = torch.randn(1 + LAYERS, WIDTH, WIDTH, generator=generator).unbind()
    weights = [weight.clone().requires_grad_() for weight in weights]

    @torch.enable_grad()
    def gradients(x: Tensor) -> tuple[Tensor, ...]:
        for weight in weights:
            x = x + torch.layer_norm(x @ weight, [WIDTH]).relu()
        return torch.autograd.grad(x.square().mean(), weights)

    replayed = Captured(gradients, on_fallback=lambda reason: None)
    calls = [functools.partial(function, inputs) for function in (gradients, replayed)]
    turns = [[timeit.timeit(call, number=1) for call in calls] for _ in range(TURNS)]
    torch_seconds, replay_seconds = map(min, zip(*turns, strict=True))
    return torch_seconds / replay_seconds if replayed.enabled else 0.0
