"""Puts `orchard`, or ten copies of a MuJoCo body, behind the stand-in player, which any trainer can launch."""

import os
import shlex
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.players.orchard import Orchard
from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, vector_brain
from unity_rl.scenes.player.client import main
from unity_rl.spec import ActionSpec

NAMES = ("orchard", "Hopper", "Ant", "HalfCheetah", "Walker2d")


def body_scene(name):
    warnings.simplefilter("ignore", DeprecationWarning)  # the published scores are of v4
    example = gymnasium.make(f"{name}-v4")

    class Body(Scene):
        casts = (
            Cast(
                vector_brain(
                    f"{name}?team=0", *example.observation_space.shape, ActionSpec(*example.action_space.shape)
                )
            ),
        )
        default_arenas, max_ticks = 10, example.spec.max_episode_steps
        expert = draw = None

        def build(self):
            self.envs = [gymnasium.make(f"{name}-v4").unwrapped for _ in range(self.arenas)]
            self.seen = np.zeros((self.arenas, 1, *example.observation_space.shape))

        def restart(self, arenas):
            for arena in arenas:
                self.seen[arena], _ = self.envs[arena].reset(seed=int(self.rng.integers(2**31)))

        def observe(self):
            return [[self.seen]]

        def advance(self, actions):
            steps = [env.step(own[0].clip(-1, 1)) for env, own in zip(self.envs, actions[0].continuous, strict=True)]
            self.seen[:, 0], rewards, ended, *_ = zip(*steps, strict=True)
            return Outcome([np.array(rewards)[:, None]], ended=np.array(ended))

    return Body


def build(name, folder):
    """The launcher keeps this Python's path, which a peer's own must not replace."""
    command = ["env", f"PYTHONPATH={':'.join(map(os.path.abspath, sys.path))}", sys.executable, "-P", __file__, name]
    launcher = Path(folder) / f"{name}.x86_64"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    return launcher


if __name__ == "__main__":
    SCENES[sys.argv[1]] = Orchard if sys.argv[1] == "orchard" else body_scene(sys.argv[1])
    sys.exit(main(sys.argv[1:]))
