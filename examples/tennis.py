"""Udacity's Tennis from training to the report: a shared critic against one for each agent, over three seeds.

python examples/tennis.py                  # the built-in scene
python examples/tennis.py path/to/Tennis   # Udacity's build
"""

import argparse

import unity_rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env", nargs="?", default="tennis")
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--seeds", type=int, default=3)
options = parser.parse_args()

experiment = {
    "env": {"path": options.env},
    "agent": {"algo": "maddpg", "critic_input": "central", "n_step": 5},
    # Solved is when the better agent averages 0.5 over 100 training episodes.
    "eval": {"measure": "Environment/Better Agent"},
    "run": {"steps": options.steps, "target_return": 0.5, "target_window": 100},
}
sweep = unity_rl.sweep(
    experiment, vary={"agent.critics": ["shared", "per_agent"]}, seeds=options.seeds, run_id="tennis-critics"
)
print(sweep.table)
print(unity_rl.report(sweep, labels=["a shared critic", "a critic for each"], axis="episodes"))
