"""Drives the stand-in player's legacy mode with the real legacy clients.

    python benchmarks/legacy_clients.py

Installs unityagents 0.4.0 and mlagents-envs 0.10.1, without their pinned dependencies, into a scratch folder, with
a protobuf that they can use. Each plays `ball` and `tennis`, and must see what the same scene gives when simulated
in this process. For Linux and macOS.
"""

import importlib
import logging
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import numpy as np

from unity_rl.scenes import SCENES
from unity_rl.scenes.player.academy import Academy
from unity_rl.scenes.player.launcher import write_launcher
from unity_rl.scenes.player.options import parse_options
from unity_rl.steps import Actions

CLIENTS = {
    "API-4": ("unityagents==0.4.0", "unityagents"),
    "API-10": ("mlagents-envs==0.10.1", "mlagents.envs.environment"),
}
PARAMETERS = {"ball": {"gravity": 15.0}, "tennis": {}}
OLD_PROTOBUF = "protobuf==3.20.3"  # the last that runs the clients' generated code
SEED, STEPS = 4, 300


def listen_on_loopback_only():
    """Both clients would listen on every interface."""
    make_server = grpc.server

    def server(*arguments, **options):
        made = make_server(*arguments, **options)
        listen = made.add_insecure_port
        made.add_insecure_port = lambda address: listen(address.replace("[::]", "127.0.0.1"))
        return made

    grpc.server = server


def next_decisions(academy, name, step):
    """Steps on to the next decisions. Returns them, and the reward and time-out flag of each episode that ended."""
    endings = {}
    while True:
        terminals, decisions = step.brains[name]
        endings |= {
            agent: (terminals.rewards[row], terminals.truncated[row]) for row, agent in enumerate(terminals.ids)
        }
        if len(decisions):
            return decisions, endings
        step = academy.step({})


def play(env, scene):
    """Returns how many records and episode ends were compared."""
    academy = Academy(parse_options([scene]).build_scene(SEED))
    academy.scene.samplers.update({key: lambda _, v=value: v for key, value in PARAMETERS[scene].items()})
    ((name, spec),) = academy.brains.items()
    assert env.external_brain_names == [spec.behavior]
    assert env.brains[spec.behavior].vector_observation_space_size == spec.sensors[0].shape[0]
    assert env._resetParameters.keys() == SCENES[scene].parameters.keys()
    rng, records, dones = np.random.default_rng(0), 0, 0
    info, step = env.reset(train_mode=True, config=PARAMETERS[scene])[spec.behavior], academy.reset()
    for _ in range(STEPS):
        decisions, endings = next_decisions(academy, name, step)
        expected = [endings.get(agent, (decisions.rewards[row], False)) for row, agent in enumerate(decisions.ids)]
        np.testing.assert_array_equal(info.vector_observations, decisions.observations[0])
        assert list(zip(info.rewards, info.max_reached, strict=True)) == expected
        assert info.local_done == [agent in endings for agent in decisions.ids]
        records, dones = records + len(decisions), dones + len(endings)
        actions = Actions.random(spec.actions, decisions.allowed, rng)
        info, step = env.step(actions.continuous)[spec.behavior], academy.step({name: actions})
    assert dones
    return records, dones


def drive(version, scene, folder):
    del os.environ["PYTHONPATH"]  # the player keeps this environment's own protobuf
    np.float_ = np.float64  # unityagents uses this name, which numpy 2 dropped
    listen_on_loopback_only()
    client = importlib.import_module(CLIENTS[version][1])
    logging.disable(logging.INFO)
    launcher = write_launcher(scene, folder / f"{scene}.x86_64", ["--legacy", version, "-logFile", os.devnull])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = client.UnityEnvironment(str(launcher), base_port=port, seed=SEED)
    try:
        records, dones = play(env, scene)
    finally:
        env.close()
    print(f"{CLIENTS[version][0]} ({version}), {scene}: {records} records with {dones} episode ends agree")


def main():
    failures = 0
    for version, (requirement, _) in CLIENTS.items():
        with tempfile.TemporaryDirectory() as folder:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, "--no-deps", "--target", folder, requirement, OLD_PROTOBUF], check=True)
            environment = os.environ | {"PYTHONPATH": folder}
            for scene in PARAMETERS:
                command = [sys.executable, __file__, version, scene, folder]
                failures += subprocess.run(command, env=environment, timeout=60).returncode != 0
    return failures


if __name__ == "__main__":
    sys.exit(drive(*sys.argv[1:3], Path(sys.argv[3])) if sys.argv[1:] else main())
