"""What the scripted expert, a random policy and doing nothing score on the built-in scenes."""

import argparse
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Scene
from unity_rl.scenes.player.academy import Academy
from unity_rl.spec import Array
from unity_rl.steps import Actions

POLICIES = ("expert", "random", "idle")


def scripted_scores(
    scene: str,
    policy: str = "expert",
    parameters: Mapping[str, float] | None = None,
    episodes: int = 500,
    seed: int = 0,
) -> dict[str, float]:
    """The mean of each scene statistic, and as "return" an agent's mean episode return with its group's reward."""
    if policy not in POLICIES or episodes < 1:
        raise ValueError(f"Give one of the policies {', '.join(POLICIES)} and at least one episode.")
    parameters = parameters or {}
    SCENES[scene].check_parameters(parameters)
    scene_rng, policy_rng = np.random.default_rng(seed).spawn(2)
    # Each arena plays one episode that counts. Taking the first episodes to end would favour the short ones.
    world = SCENES[scene](episodes, scene_rng)
    for name, value in parameters.items():
        world.samplers[name] = partial(np.full, fill_value=value)
    academy = Academy(world)
    step = academy.reset()
    playing, results = _watch_first_episodes(world)
    # The rewards that come with the first decisions follow no action, so they are left out.
    returns: dict[int, float] = defaultdict(float)
    finished: set[int] = set()
    while playing.any():
        actions = academy.expert_actions() if policy == "expert" else {}
        if policy == "random":
            for name, brain in step.brains.items():
                actions[name] = Actions.random(academy.brains[name].actions, brain.decisions.allowed, policy_rng)
        step = academy.step(actions)
        for terminals, decisions in step.brains.values():
            for records in (terminals, decisions) if playing.any() else (terminals,):
                rewards = records.rewards + records.group_rewards
                for agent, reward in zip(records.ids.tolist(), rewards.tolist(), strict=True):
                    if agent not in finished:
                        returns[agent] += reward
                finished.update(terminals.ids.tolist() if records is terminals else ())
    results["return"] = [returns[agent] for agent in finished]
    return {name: float(np.mean(values)) for name, values in results.items()}


def _watch_first_episodes(scene: Scene) -> tuple[Array, dict[str, list[float]]]:
    """Which arenas are still in their first episode, and the others' statistics. A step does not name arenas."""
    playing, restart = np.ones(scene.arenas, bool), scene.restart
    results: dict[str, list[float]] = defaultdict(list)

    def record_and_restart(arenas: Array) -> None:
        for name, values in scene.scores().items():
            results[name].extend(values[arenas[playing[arenas]]])
        playing[arenas] = False
        restart(arenas)

    scene.restart = record_and_restart  # type: ignore[method-assign]
    return playing, results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=f"any of {', '.join(SCENES)} (default: all)")
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [scene for scene in options.scenes if scene not in SCENES]:
        parser.error(f"no scene is called {unknown[0]}")
    if options.episodes < 1:
        parser.error("--episodes must be at least 1")
    print("| Scene | Figure | Expert | Random | Idle |\n|---|---|--:|--:|--:|")
    for scene in options.scenes or SCENES:
        for parameters in [{}, {"herders": 1}] if scene == "herd" else [{}]:
            columns = [scripted_scores(scene, name, parameters, options.episodes, options.seed) for name in POLICIES]
            label = f"`{scene}`" + "".join(f", `{name}={value}`" for name, value in parameters.items())
            for figure in sorted(columns[0], key=lambda name: name != "return"):
                print(f"| {label} | {figure} |", *(f"{column[figure]:.3f} |" for column in columns), flush=True)


if __name__ == "__main__":
    main()
