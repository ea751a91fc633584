"""Inverse Q-learning's results: `python benchmarks/imitation.py [vector] [pixels] [forbidden] [pyramids]`."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np

import unity_rl
from unity_rl.evaluation.demos import record_episodes
from unity_rl.scenes.grid import CELLS, LEADS_TO, MOVES, SIDE, Grid, GridVector
from unity_rl.scenes.player.academy import Academy
from unity_rl.steps import Actions, best_allowed

PYRAMIDS = Path(__file__).resolve().parents[2] / "shared/unity-samples/ExpertPyramid.demo"
RIGHT = 4
QUIET = {"quiet": True, "settings": {"run.threads": 1}}


def softmax_choices(scene, rng):
    """The expert that the method assumes: each step that a move wastes makes it e^1.2 times less likely."""
    pit, goal, agent = scene.cells.T
    distance = np.where(goal[:, None] == CELLS, 0.0, np.inf)
    for _ in range(2 * SIDE):
        distance = np.minimum(distance, distance[:, LEADS_TO].min(2) + 1)
        distance[np.arange(scene.arenas), pit] = np.inf
    scores = -1.2 * np.take_along_axis(distance, LEADS_TO[agent], 1)
    return best_allowed(MOVES, scores + rng.gumbel(size=scores.shape), scene.allowed(0)[:, 0])


def record_expert(scene, seed, path, episodes, softmax=False):
    academy, rng = Academy(scene(64, np.random.default_rng(seed))), np.random.default_rng(seed)
    ((name, spec),) = academy.brains.items()

    def act(_):
        best = academy.expert_actions()[name]
        return {name: Actions(best.continuous, softmax_choices(academy.scene, rng)) if softmax else best}

    return fmean(record_episodes(academy, academy.reset(), act, spec, path, episodes))


def from_grid(scene, name, seed, out):
    expert = record_expert(scene, seed, out / "grid.demo", 2500)
    run = unity_rl.train(demos=out / "grid.demo", steps=2500, seed=seed, results_dir=out, **QUIET)
    played = unity_rl.evaluate(run, env=name, episodes=900, seed=seed + 100, settings={"env.in_process": True})
    (score,) = played.brains.values()
    return {"share of the expert's return": score.mean / expert, "return": score.mean, **run.held_out}


def wall(observations):
    """No move to the right from the middle column, except in the top row."""
    row, column = np.rint((observations[0][:, :2] + 1) * 2).T
    permitted = np.ones((len(row), 5), bool)
    permitted[:, RIGHT] = (column != 2) | (row == 0)
    return permitted


def goal_rate_behind_wall(choose, seed):
    """One episode in each of 1,000 arenas."""
    academy = Academy(GridVector(1000, np.random.default_rng(seed)))
    (name,), step, outcomes = academy.brains, academy.reset(), {}
    while len(outcomes) < 1000:
        decisions = step.brains[name].decisions
        chosen = choose(decisions.observations, decisions.allowed & wall(decisions.observations))
        step = academy.step({name: Actions(np.zeros((len(chosen), 0), np.float32), chosen)})
        ended = step.brains[name].terminals
        outcomes = dict(zip(ended.ids.tolist(), ended.rewards > 0, strict=True)) | outcomes
    return fmean(outcomes.values())


def forbidden(seed, out):
    """Planning needs to have seen where other moves lead, and what they cost, so this expert is the softmax one."""
    from unity_rl.onnx_export.model import Model

    record_expert(GridVector, seed, out / "softmax.demo", 4000, softmax=True)
    settings = {"run.threads": 1, "agent.gamma": 0.95, "agent.least_log_probability": -15}
    run = unity_rl.train(
        demos=out / "softmax.demo", constraints=wall, seed=seed, results_dir=out, settings=settings, quiet=True
    )
    learnt, model = unity_rl.load_reward(run, final=True), Model(run.path / "final" / "Grid.onnx")
    choosers = {
        "goal rate, inverse Q": lambda seen, allowed: model.act(learnt.spec, seen, allowed)[0].discrete,
        "goal rate, cloning": lambda seen, allowed: best_allowed(learnt.spec.actions, learnt.cloning(seen), allowed),
    }
    return {name: goal_rate_behind_wall(choose, seed + 100) for name, choose in choosers.items()}


CASES = {
    "vector": lambda seed, out: from_grid(GridVector, "grid-vector", seed, out),
    "pixels": lambda seed, out: from_grid(Grid, "grid", seed, out),
    "forbidden": forbidden,
    "pyramids": lambda seed, out: (
        unity_rl.train(demos=PYRAMIDS, steps=500, seed=seed, results_dir=out, **QUIET).held_out
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    for name in options.cases:
        if name == "pyramids" and not PYRAMIDS.exists():
            print(f"pyramids: skipped, as {PYRAMIDS} is absent")
            continue
        with tempfile.TemporaryDirectory() as out:
            results = [CASES[name](seed, Path(out)) for seed in options.seeds]
        for figure in results[0]:
            each = ", ".join(f"{result[figure]:.3f}" for result in results)
            print(f"{name}, {figure}: {fmean(result[figure] for result in results):.3f} ({each})", flush=True)


if __name__ == "__main__":
    main()
