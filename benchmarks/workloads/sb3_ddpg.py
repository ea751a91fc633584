"""Milliseconds for one update of Stable-Baselines3's DDPG, with `ball`'s sizes."""

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DDPG
from timing import milliseconds_each


class Noise(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (8,)), gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, **_):
        return self.observation_space.sample(), {}

    def step(self, _):
        return self.observation_space.sample(), np.random.rand(), False, False, {}


torch.set_num_threads(1)
model = DDPG("MlpPolicy", Noise(), batch_size=128, learning_starts=1000, policy_kwargs={"net_arch": [128, 128]})
model.learn(1000)
print(milliseconds_each(lambda: model.train(gradient_steps=1, batch_size=128)))
