"""A captured update must do what the same code does in torch, while rates, targets and scales change."""

from copy import deepcopy

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import unity_rl
from tests.devices import DEVICES

SCHEDULED = {"clip_schedule": "linear", "entropy_schedule": "linear", "rollout_size": 96, "batch_size": 48, "epochs": 1}
CENTRAL = {"critic_input": "central", "actors": "per_agent", "critics": "per_agent"}
CASES = [
    ("ball", "sac", {}),
    ("ball", "ddpg", {"layer_norm": False, "max_grad_norm": 0.1}),
    ("ball", "td3", {"activation": "tanh", "bins": 11}),
    ("ball", "ppo", {**SCHEDULED, "activation": "swish", "shared_body": True}),
    ("arms", "sac", {}),
    ("forage", "sac", {"bins": 11}),
    ("forage", "ddpg", {}),
    ("forage", "ppo", SCHEDULED),
    ("errands", "sac", {}),
    ("grid-vector", "dqn", {"target_period": 3}),
    ("grid-vector", "dqn", {"bins": 11, "double": False}),
    ("grid", "sac", {"batch_size": 8}),
    ("grid", "ppo", SCHEDULED),
    ("grid", "sac", {"batch_size": 8, "random_shift": 2}),
    ("grid", "dqn", {"batch_size": 8, "visual_encoder": "resnet"}),
    ("signal", "masac", {}),
    ("signal", "maddpg", CENTRAL),
    ("signal", "poca", SCHEDULED),
    ("spread", "maddpg", {"other_actions": "current"}),
    ("herd", "masac", CENTRAL),
    ("herd", "mappo", SCHEDULED),
    ("ball", "sac", {"sampler": "prioritised"}),
    ("grid-vector", "dqn", {"sampler": "prioritised"}),
]


def outcome(algorithm, metrics):
    optimisers = [own for own in algorithm.learner.optimisers.values() if own.gradients]
    gradients = [torch.cat([gradient.flatten() for gradient in own.gradients]) for own in optimisers]
    return gradients, parameters_to_vector(algorithm.parameters()).detach(), {k: float(v) for k, v in metrics.items()}


def compare_each_update(algorithm):
    """Both start from the same state each time, since rounding grows from update to update."""
    captured = algorithm.learner.run_stages
    captured.enabled = True  # on any processor

    def both(*batch, **phase):
        state, start = deepcopy(algorithm.state_dict()), outcome(algorithm, {})[1]
        with torch.random.fork_rng():
            gradients, weights, metrics = outcome(algorithm, algorithm.learner.step(*batch, **phase))
        algorithm.load_state_dict(state)
        got = outcome(algorithm, said := captured(*batch, **phase))
        assert captured.enabled
        for own, expected in zip(got[0], gradients, strict=True):
            assert (own - expected).norm() <= 0.01 * expected.norm()
        assert (got[1] - weights).norm() < 0.1 * (weights - start).norm()  # Adam magnifies a gradient near 0
        assert got[2] == pytest.approx(metrics, rel=1e-3, abs=1e-5)
        return said

    algorithm.learner.run_stages = both


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("scene", "algo", "settings"), CASES)
def test_a_captured_update_learns_and_reports_as_torch_does(scene, algo, settings, device):
    replay = {} if "epochs" in settings else {"warmup_steps": 100, "update_every": 32}
    given = {f"agent.{key}": value for key, value in (replay | settings).items()} | {"run.device": device}
    with unity_rl.open_env(scene, in_process=True, num_areas=4) as env:
        agent, step = unity_rl.make_agent(env, algo, steps=400, settings=given), env.reset()
        compare_each_update(algorithm := agent.trainers[0].algorithm)
        while agent.steps < 380:
            agent.observe(step, actions := agent.act(step))
            agent.update()
            step = env.step(actions)
    assert algorithm.updates > 3
