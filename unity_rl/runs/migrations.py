"""Brings what earlier releases stored up to today's format, as it is read. The files stay as they are."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from unity_rl.algorithms import ALGORITHMS, BUILT_IN
from unity_rl.spec import Array, behavior_of

Json = dict[str, Any]
_MODULES_OF_FORMAT_1 = {  # the first that matches
    "learner.aids.cloning": "weights.cloning.",
    "learner.aids.": "weights.signals.",
    "learner.reward_scale.": "weights.reward_scale.",
    "learner.": "weights.algorithm.",
}

_SETTINGS_OF_FORMAT_1 = {  # what its algorithms did before these could be set
    "residual": False,
    "bins": 0,
    "min_n_step": 1,
    "horizon_share": 0.5,
    "entropy_start": None,
    "actor_delay": 1,
    "noise_correlation": 0.0,
    "temperature_schedule": None,
    "entropy_in_values": True,
    "pool_rewards": False,
    "handover_steps": 0,
}
# Its release trained from mlagents-learn's files without these, and a run must resume with the file that it came from.
_PASSED_OVER_BY_FORMAT_1 = ("visual_encoder", "goal_conditioning", "shared_body", "use_vail", "gamma")


_ATTRIBUTES_OF_FORMAT_2 = {  # of the built-in algorithms
    "view": "critic_input",
    "target_view": "target_critic_input",
    "baseline_view": "baseline_input",
    "optimiser": "learner.optimisers.network",
    **{f"{name}_optimiser": f"learner.optimisers.{name}" for name in ("actor", "critic", "temperature")},
}
_UNRECORDED = "The release that made this run did not record who chose it."


def checkpoint_arrays(state: Json, index: int, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return one trainer's arrays under today's names. `state` has been migrated."""
    if state["format"] < 2:
        arrays = _arrays_from_format_1(state, index, arrays)
    if state["format"] < 3:
        arrays = _arrays_from_format_2(state["trainers"][index]["algo"], arrays)
    return dict(arrays)


def _arrays_from_format_2(algo: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    attributes = {"state_normaliser": "critic_normalisers.state"}
    if algo in BUILT_IN:
        attributes |= _ATTRIBUTES_OF_FORMAT_2

    def renamed(match: re.Match[str]) -> str:
        return attributes.get(match[0], match[0])

    return {re.sub(r"(?<=^weights\.algorithm\.)\w+", renamed, name): array for name, array in arrays.items()}


def _arrays_from_format_1(state: Json, index: int, arrays: Mapping[str, Array]) -> dict[str, Array]:
    renamed = {}
    for name, array in arrays.items():
        for old, new in _MODULES_OF_FORMAT_1.items():
            name = new + name.removeprefix(old) if name.startswith(old) else name
        if name == "weights.reward_scale._extra_state":  # it knew only the largest reward, and no return
            count, squares, largest = array
            array = np.array([count, max(squares - 3 * largest**2, 0), largest, largest, largest, 0])
        renamed[name] = array
        if state["trainers"][index]["algo"] == "dqn":  # its target shared the live encoder
            renamed[name.replace("algorithm.policies.0.encoder.", "algorithm.target_encoder.network.")] = array
    return renamed


def checkpoint_state(state: Json) -> Json:
    state = state if state["format"] > 1 else _from_format_1(state)
    return state if state["format"] > 2 else _from_format_2(state)


def teams_of(manifest: Json) -> list[Json]:
    """Return the teams of a run.json."""
    return [team if manifest["format"] > 2 else _team_from_format_2(team) for team in manifest["teams"]]


def _team_from_format_2(team: Json) -> Json:
    def sensor_from(sensor: Json) -> Json:
        group = "recording" if sensor["record_only"] else "policy"
        return {key: value for key, value in sensor.items() if key != "record_only"} | {"group": group}

    def brain_from(brain: Json) -> Json:
        return {"state_size": 0} | brain | {"sensors": list(map(sensor_from, brain["sensors"]))}

    roles = [role | {"brains": list(map(brain_from, role["brains"]))} for role in team["roles"]]
    return {"grows": False} | team | {"roles": roles}


def _from_format_2(state: Json) -> Json:
    callbacks = state["callbacks"]
    evaluation = callbacks["evaluation"] | {"against": callbacks.get("self_play", {}).get("against", {})}
    trainers = list(map(_trainer_from_format_2, state["trainers"]))
    return state | {"guesses": {}, "trainers": trainers, "callbacks": callbacks | {"evaluation": evaluation}}


def _trainer_from_format_2(trainer: Json) -> Json:
    return trainer | {
        "team": _team_from_format_2(trainer["team"]),
        "settings": _settings_from_format_2(trainer["settings"]),
        "reason": "as an earlier release chose",
        "choices": {
            key: ["rule", "It holds the whole run."]
            if key == "replay_size" and key in trainer["automatic"]
            else ["earlier run", _UNRECORDED]
            for key in trainer["settings"]
        },
        "counters": _counters_from_format_2(trainer["counters"]),
        "best": trainer["best"] and {"stale": False, "measure": None, "step": 0} | trainer["best"],
        "layout": [*trainer.get("layout", ()), 0, 0, 0, 0][:4],
        "passed_over": [*_PASSED_OVER_BY_FORMAT_1, *(["poca"] if trainer["algo"] == "mappo" else [])],
    }


def _settings_from_format_2(stored: Json) -> Json:
    """Add what its release did before these could be set. The other new settings are off by default."""
    is_sac = "actor_delay" in stored
    return {"pool_images": False, "pace": "length"} | ({"pessimism": 1.0} if is_sac else {}) | stored


def _counters_from_format_2(stored: Json) -> Json:
    renamed = {"furthest": "peak_progress", "answered": "trained_decisions"}
    counters = {renamed.get(name, name): value for name, value in stored.items()}
    # It knew only whether any episode had failed, which here stands for the latest hundred.
    ends = {"ends": 100, "true_ends": 100 * counters.pop("has_true_ends")}
    return counters | ends | {"share_done": counters["peak_progress"], "rewards_met": 0}


def _from_format_1(state: Json) -> Json:
    trainers, steps = [], dict[str, int]()
    for index, trainer in enumerate(state["squads"]):
        taken = ALGORITHMS[trainer["algo"]].model_fields
        trainer = trainer | {
            "settings": {key: value for key, value in _SETTINGS_OF_FORMAT_1.items() if key in taken}
            | trainer["settings"]
        }
        trainer["counters"] = trainer["counters"] | {
            "has_true_ends": False,
            "furthest": trainer["counters"]["progress"],
        }
        trainers.append(
            {"automatic": [], **trainer, "instances": trainer["lanes"], "file": f"squad-{index}.safetensors"}
        )
        brains = [brain["name"] for role in trainer["team"]["roles"] for brain in role["brains"]]
        steps |= dict.fromkeys(map(behavior_of, brains), trainer["counters"]["steps"] // len(brains))
    steps |= state.get("behavior_steps", {})
    steps[next(iter(steps))] += state["steps"] - sum(steps.values())  # inverse-q counted its updates apart
    reporter = state["reporter"]
    return {
        **{key: state[key] for key in ("format", "steps", "torch_rng")},
        "behavior_steps": steps,
        "episodes": {"count": reporter["episodes"], "recent": reporter["recent"]},
        "trainers": trainers,
        "opponents": state.get("opponents", {}),
        "callbacks": {
            "evaluation": dict(zip(("at", "steps"), state["evaluation"], strict=True)),
            "reports": {key: reporter[key] for key in ("seconds", "metrics_bytes")},
            **{key: state.get(key, {}) for key in ("curriculum", "self_play")},
        },
    }
