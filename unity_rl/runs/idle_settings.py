"""Finds the settings that were given, and can have no effect on this team with its other settings."""

import fnmatch
from collections.abc import Iterator

from unity_rl.errors import suggest
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import LEAST_SIDE

_CONTINUOUS_KEYS = (
    *("noise", "noise_scale", "noise_decay", "ou_theta", "action_penalty", "target_noise", "target_noise_clip"),
    *("continuous_entropy", "initial_deviation"),
)


def idle_settings(plan: Plan) -> Iterator[str]:
    """A warning for each that is not at its default, and changes nothing."""
    settings, team, specs = plan.settings, plan.team, [role.spec for role in plan.team.roles]
    values = dict(settings)
    sees_team = not team.independent and values.get("critic_input") != "local"
    cases = [
        (sees_team, ["replay"], "a critic that sees the team needs all members at the same moment"),
        (
            team.size == 1 and not team.grows,
            ["actors", "critics", "other_actions"],
            "each agent learns as a team of one",
        ),
        (team.independent, ["critic_input"], "its agents are independent"),
        (not any(spec.actions.continuous for spec in specs), _CONTINUOUS_KEYS, "it has no continuous action"),
        (
            not any(spec.actions.branches for spec in specs),
            ["gumbel_temperature", "logit_penalty", "discrete_entropy", "discrete_entropy_start"],
            "it has no discrete action",
        ),
        (not any(spec.reads_images for spec in specs), ["random_shift", "pool_images"], "it has no camera or grid"),
        (bool(settings.handover_steps) and not settings.init_actors, ["handover_steps"], "it starts afresh"),
        (not values.get("target_noise"), ["target_noise_clip"], "target_noise is 0"),
        (values.get("gamma_start") == settings.gamma, ["horizon_share"], "the discount is fixed"),
    ]
    reasons = {key: reason for applies, keys, reason in reversed(cases) if applies for key in keys if key in values}
    for key in settings.changed(*sorted(reasons)):
        yield f"{key}={values[key]} has no effect on {' + '.join(team.role_of)}, since {reasons[key]}. Remove it."
    for sensor in (spec.sensors[index] for spec in specs for index in spec.sensed):
        if sensor.kind == "image" and min(sensor.shape[1:]) < LEAST_SIDE.get(settings.visual_encoder or "", 0):
            yield f"{sensor} is too small for the encoder {settings.visual_encoder}, so it gets the default one."
    sensors = [sensor.name for spec in specs for sensor in spec.sensors]
    for pattern in (own for own in settings.encoders if own not in sensors and not fnmatch.filter(sensors, own)):
        yield f"encoders.{pattern} matches no sensor of {' + '.join(team.role_of)}. {suggest(pattern, sensors)}"
    if values.get("deterministic"):
        yield f"{' + '.join(team.role_of)} takes its best action in training, so it explores nothing and may not learn."
