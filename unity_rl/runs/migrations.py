"""Brings what earlier releases stored up to today's format, as it is read. The files stay as they are."""

from collections.abc import Mapping
from typing import Any

from unity_rl.spec import Array, behavior_of

Json = dict[str, Any]
_MODULES_OF_FORMAT_1 = {  # the first that matches
    "learner.aids.cloning": "weights.cloning.",
    "learner.aids.": "weights.signals.",
    "learner.reward_scale.": "weights.reward_scale.",
    "learner.": "weights.algorithm.",
}


def checkpoint_arrays(state: Json, index: int, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Those of one trainer. `state` has been migrated."""
    if state["format"] > 1:
        return dict(arrays)
    renamed = {}
    for name, array in arrays.items():
        for old, new in _MODULES_OF_FORMAT_1.items():
            name = new + name.removeprefix(old) if name.startswith(old) else name
        renamed[name] = array
        if state["trainers"][index]["algo"] == "dqn":  # its target shared the live encoder
            renamed[name.replace("algorithm.policies.0.encoder.", "algorithm.target_encoder.network.")] = array
    return renamed


def checkpoint_state(state: Json) -> Json:
    if state["format"] > 1:
        return state
    trainers, steps = [], dict[str, int]()
    for index, own in enumerate(state["squads"]):
        trainers.append({"automatic": [], **own, "instances": own["lanes"], "file": f"squad-{index}.safetensors"})
        brains = [brain["name"] for role in own["team"]["roles"] for brain in role["brains"]]
        steps |= dict.fromkeys(map(behavior_of, brains), own["counters"]["steps"] // len(brains))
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
