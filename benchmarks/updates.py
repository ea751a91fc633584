"""Times an update, and acting, for networks of several sizes: `python benchmarks/updates.py --device cpu cuda`.

Each case is a scene of noise with ten copies. It needs only the package and Gymnasium, and uses only their documented
names, so it times an earlier release as well.
"""

import argparse
import time
from statistics import median

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import unity_rl

WARMUP_STEPS, TURNS, COPIES = 600, 15, 10


def network(width, batch):
    return {"actor_layers": (128, 128), "critic_layers": (width, width), "batch_size": batch, "bins": 51}


CASES = {  # the observation's shape, the actions, and the agent's settings
    "4 values": ((4,), 1, network(64, 64)),
    "8 values": ((8,), 2, network(128, 128)),
    "11 values": ((11,), 3, network(160, 176)),
    "27 values": ((27,), 8, network(256, 256)),
    "376 values": ((376,), 17, network(256, 256)),
    "memory": ((8,), 2, network(128, 128) | {"memory": {}}),
    "camera": ((84, 84, 3), 1, network(128, 128) | {"random_shift": 0}),
    "three shifted cameras": ((84, 84, 9), 1, network(128, 128) | {"random_shift": 4}),
}


class Noise(gymnasium.Env):
    def __init__(self, shape, actions):
        is_image = len(shape) == 3
        self.observation_space = spaces.Box(0, 255 if is_image else 1, shape, np.uint8 if is_image else np.float32)
        self.action_space = spaces.Box(-1, 1, (actions,))
        self._observations = [self.observation_space.sample() for _ in range(50)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = 0
        return self._observations[0], {}

    def step(self, action):
        self._time += 1
        return self._observations[self._time], self.np_random.random(), False, self._time == 49, {}


def milliseconds(case, device, capture):
    """Return the median time of an update, sampling included, and that of acting on and storing one step."""
    shape, actions, settings = CASES[case]
    name = f"Noise{list(CASES).index(case)}-v0"
    if name not in gymnasium.registry:
        gymnasium.register(name, Noise, kwargs={"shape": shape, "actions": actions})
    settings = settings | {"warmup_steps": WARMUP_STEPS, "update_every": 2} | ({} if capture else {"capture": False})
    given = {f"agent.{key}": value for key, value in settings.items()} | {"run.device": device, "run.threads": 1}

    def now():
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
        return 1000 * time.perf_counter()

    updating, acting = [], []
    with unity_rl.open_env(f"gym:{name}", num_envs=COPIES) as env:
        agent, step = unity_rl.make_agent(env, "sac", steps=10_000, settings=given), env.reset()
        while agent.steps < WARMUP_STEPS + 2 * TURNS * COPIES:
            began = now()
            agent.observe(step, chosen := agent.act(step))
            acted = now()
            agent.update()
            updating.append((now() - acted) / (COPIES / 2))
            acting.append(acted - began)
            step = env.step(chosen)
    return median(updating[-TURNS:]), median(acting[-TURNS:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--device", nargs="+", default=["cpu"], help="cpu, cuda, cuda:N or mps")
    parser.add_argument("--plain", action="store_true", help="also time each with agent.capture=false")
    options = parser.parse_args()
    for case in options.cases:
        for device in options.device:
            for capture in (True, False) if options.plain else (True,):
                update, act = milliseconds(case, device, capture)
                way = device if capture else f"{device}, not captured"
                print(f"{case} on {way}: an update takes {update:.2f} ms, and acting {act:.2f}", flush=True)
