"""Milliseconds for one update of AgileRL's MADDPG, sampling left out: `agilerl_maddpg.py AGENTS`."""

import sys

import torch
from agilerl.algorithms import MADDPG
from gymnasium.spaces import Box
from tensordict import TensorDict
from timing import milliseconds_each

torch.set_num_threads(1)
names = [f"agent{number}" for number in range(int(sys.argv[1]))]
# This gives each actor three hidden layers of 128, and each critic two.
networks = {"latent_dim": 128, "encoder_config": {"hidden_size": [128]}, "head_config": {"hidden_size": [128]}}
agent = MADDPG(
    [Box(-1, 1, (24,))] * len(names), [Box(-1, 1, (2,))] * len(names), names, net_config=networks, batch_size=128
)
widths = {"obs": 24, "action": 2, "reward": 1, "next_obs": 24, "done": 1}
batch = TensorDict({key: {n: torch.rand(128, width) for n in names} for key, width in widths.items()}, [128])
batch["done"].zero_()
print(milliseconds_each(lambda: agent.learn(batch), warmup=5))
