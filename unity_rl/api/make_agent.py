"""The `make_agent` verb."""

from collections.abc import Mapping
from typing import Any

import torch

from unity_rl.adapters.base import Env
from unity_rl.config.arguments import configure
from unity_rl.errors import BadInputError
from unity_rl.hardware import choose_threads
from unity_rl.training.trainer_group import TrainerGroup, survey_and_build


def make_agent(
    env: Env,
    algo: str | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> TrainerGroup:
    """An agent for a loop of your own. It resets `env` to look at it, so reset it again before you start.

    `steps` is the length that schedules are fitted to, and `settings` takes dotted keys, as `--set` does. It sets
    torch's thread count for this process (`run.threads`): more threads than a small network needs slow it greatly.
    """
    config = configure(None, settings, algo=algo, steps=steps or (settings or {}).get("run.steps", 500_000), seed=seed)
    if config.curriculum:
        raise BadInputError("A curriculum belongs to train(). In a loop of your own, call env.set_parameters().")
    first = env.reset()
    torch.set_num_threads(choose_threads(config, env.brains.values()))
    return survey_and_build(env, config, first)[0]
