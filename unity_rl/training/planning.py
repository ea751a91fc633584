"""Decides, from the settings and the first steps of a scene, which policies learn together and how."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unity_rl.algorithms import ALGORITHMS
from unity_rl.algorithms.recipe import resolve
from unity_rl.config import brains as routing
from unity_rl.errors import BadInputError, suggest
from unity_rl.evaluation.survey import Members
from unity_rl.experience.team import MOST_SLOTS, Role, Team
from unity_rl.runs.idle_settings import idle_settings
from unity_rl.runs.origins import Origin, Origins
from unity_rl.runs.plan import Plan, profile_of
from unity_rl.settings.agent import (
    REPLACED_LAYERS,
    AgentSettings,
    MemorySettings,
    PlayingSettings,
    ReplayMemorySettings,
    ReplaySettings,
    SharingSettings,
)
from unity_rl.settings.config import Config
from unity_rl.spec import ActionSpec, BrainSpec, behavior_of, side_of
from unity_rl.steps import local_id, player_of
from unity_rl.training.headcount import connected_sets, count_heads
from unity_rl.training.transfer.teacher import memory_size_of

log = logging.getLogger(__name__)
SHAPE_KEYS = (
    *("layers", "actor_layers", "critic_layers", "residual", "bins", "critic_input", "activation", "layer_norm"),
    *("normalize", "visual_encoder", "pool_images", "goal_conditioning", "shared_body"),
    *("encoders", "actor_body", "critic_body"),
)


def _is_grouped(spec: BrainSpec, history: Sequence[Members]) -> bool:
    return any(group and behavior_of(brain) == spec.behavior for now in history for (brain, _), group in now.items())


def _algorithm(config: Config, spec: BrainSpec, history: Sequence[Members], origins: Origins) -> tuple[str, str]:
    origin = origins.of(spec)
    source = origin.plan.algo if origin and origin.plan else None
    return routing.choose_algorithm(config, spec.behavior, spec.actions, _is_grouped(spec, history), source)


def wants_teams(config: Config, specs: Sequence[BrainSpec], history: Sequence[Members], origins: Origins) -> bool:
    return any(ALGORITHMS[_algorithm(config, spec, history, origins)[0]].uses_teams for spec in specs)


def _forms_teams(config: Config, specs: Sequence[BrainSpec], history: Sequence[Members], origins: Origins) -> bool:
    has_mates = config.teams.ungrouped == "together" or any(_is_grouped(spec, history) for spec in specs)
    return has_mates and wants_teams(config, specs[:1], history, origins)


def plan(config: Config, specs: Sequence[BrainSpec], history: Sequence[Members], origins: Origins) -> list[Plan]:
    """Return a plan for each team of policies, and one for each policy whose agents are independent."""
    policies = _policies(config, _in_order_of_agents(specs, history))
    algorithms = {name: _algorithm(config, brains[0], history, origins) for name, brains in policies.items()}
    policy_of = {brain.behavior: name for name, brains in policies.items() for brain in brains}
    in_teams = {
        behavior for behavior, name in policy_of.items() if _forms_teams(config, policies[name], history, origins)
    }
    rivals = {behavior for behavior in policy_of if routing.run_settings_of(config, behavior).self_play}
    grouping = Team((), False, _arenas(config.teams.arenas, history, in_teams), _joined(config.teams.join))
    declared = {(spec.name, agent): 0 for spec in specs for agent in range(spec.possible_agents)}
    heads = count_heads(
        [*history, declared] if config.teams.arenas == 1 else history,
        policy_of,
        {name: algo for name, (algo, _) in algorithms.items()},
        grouping,
        in_teams,
        rivals,
    )

    plans = []
    for names in heads.teams:
        algo, reason = algorithms[names[0]]
        if policies[names[0]][0].behavior in in_teams:
            _require_few_enough(config, algo, names, max(heads.slots[name] for name in names))
            roles = (Role(name, policies[name], config.teams.max_size or heads.slots[name]) for name in names)
            team = replace(grouping, roles=tuple(roles))
        else:
            team = Team((Role(names[0], policies[names[0]]),))
        instances = max(heads.instances[name] for name in names)
        playing_itself = rivals & team.role_of.keys()
        sides = {side_of(brain) for now in history for brain, _ in now if behavior_of(brain) in playing_itself}
        plans.append(replace(_resolved(config, team, algo, reason, instances, origins), sides=len(sides) or 1))
    return plans


def _in_order_of_agents(specs: Sequence[BrainSpec], history: Sequence[Members]) -> list[BrainSpec]:
    """Sort brains by their first agent's id. Seeds and slots follow this order, so no name may decide it."""
    first_agents: dict[str, float] = {}
    for members in history:
        for brain, agent in members:
            first_agents[brain] = min(first_agents.get(brain, math.inf), agent)
    return sorted(specs, key=lambda spec: first_agents.get(spec.name, math.inf))


def _resolved(config: Config, team: Team, algo: str, reason: str, instances: int, origins: Origins) -> Plan:
    """Return a team's plan with every setting chosen, and warn of given ones that have no effect."""
    behaviors = list(team.role_of)
    given = _common_settings(config, behaviors, algo)
    scene = profile_of(team, instances, routing.learning_length(config, behaviors))
    origin = next(filter(None, (origins.of(role.spec) for role in team.roles)), None)
    if origin is None:  # the run to start from has no policy for this team
        given = given.model_copy(update=dict.fromkeys({"init_actors", "init_critics"} & given.model_fields_set))
    inherited = _inherited_settings(given, origin) if origin else {}
    settings, choices = resolve(given, scene, routing.given_choices(config, behaviors[0]), inherited)
    if not team.independent and isinstance(settings, SharingSettings):
        team = replace(team, grows=settings.takes_any_size and not (config.teams.max_size or config.teams.join))
    resolved = Plan(team, algo, reason, settings, instances, choices)
    for warning in idle_settings(resolved, scene):
        log.warning(warning)
    return resolved


def _inherited_settings(given: AgentSettings, origin: Origin) -> dict[str, Any]:
    """Return the settings that suit carrying on: networks shaped as the earlier policy's, and no early exploration."""
    inherited: dict[str, Any] = {"discrete_entropy_start": None}
    if origin.plan:
        inherited |= {key: value for key, value in origin.plan.settings if key in SHAPE_KEYS}
    if size := memory_size_of(origin):
        kind = ReplayMemorySettings if isinstance(given, ReplaySettings) else MemorySettings
        inherited["memory"] = kind(size=size)
    if not given.normalize_rewards or given.group(PlayingSettings).losses:  # neither works with a distribution
        inherited.pop("bins", None)
    for body, layers in REPLACED_LAYERS:
        if dict(given).get(body):
            inherited.pop(layers, None)
    return inherited


def _require_few_enough(config: Config, algo: str, names: Sequence[str], slots: int) -> None:
    if slots > MOST_SLOTS and not config.teams.max_size:
        raise BadInputError(
            f"{algo} would take {slots:,} agents of {' + '.join(names)} for one team, and {MOST_SLOTS} is "
            "the most. Give each arena's agents a SimpleMultiAgentGroup, split them with teams.arenas or "
            "teams.max_size, or train them as independent agents with --algo sac."
        )


def _policies(config: Config, specs: Sequence[BrainSpec]) -> dict[str, tuple[BrainSpec, ...]]:
    policies: dict[str, dict[str, BrainSpec]] = {}
    for spec in specs:
        if not any(math.prod(spec.sensors[index].shape) for index in spec.sensed) or spec.actions == ActionSpec():
            raise BadInputError(f"{spec.name} has {spec}. A policy needs a sensor and an action: add one in Unity.")
        sharing = policies.setdefault(routing.policy_name(config, spec.behavior), {})
        require_same_brain(next(iter(sharing.values()), spec), spec)
        sharing.setdefault(spec.behavior, spec)
    return {name: tuple(sharing.values()) for name, sharing in policies.items()}


def require_same_brain(first: BrainSpec, second: BrainSpec) -> None:
    if not first.fits(second):
        raise BadInputError(
            f"{first.name} and {second.name} cannot share a policy: one has {first}, the other {second}. "
            "Give them different behaviour names and policies."
        )


def _common_settings(config: Config, behaviors: Sequence[str], algo: str) -> AgentSettings:
    first, *others = (routing.settings_for(config, behavior, algo) for behavior in behaviors)
    for behavior, settings in zip(behaviors[1:], others, strict=True):
        differing = [key for key, value in first if dict(settings)[key] != value]
        if differing or routing.asked_algorithm(config, behavior) not in (None, algo):
            raise BadInputError(
                f"{behaviors[0]} and {behavior} learn together, but differ in {', '.join(differing) or 'algo'}. "
                "Set that under `agent`, for both."
            )
    return first


def _joined(lists: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return the lowest id among the groups that each is joined with. Lists that share a group are one."""
    return {group: min(joined) for joined in connected_sets(lists) for group in joined}


def _arenas(arenas: int, history: Sequence[Members], behaviors: set[str]) -> dict[int, int]:
    """Return the arena of each ungrouped agent, by its id within a player."""
    if arenas == 1:
        return {}
    ids: dict[str, set[int]] = {}
    most: Counter[str] = Counter()
    for now in history:
        ungrouped = [
            (brain, agent)
            for (brain, agent), group in now.items()
            if not group and not player_of(agent) and behavior_of(brain) in behaviors
        ]
        most |= Counter(brain for brain, _ in ungrouped)
        for brain, agent in ungrouped:
            ids.setdefault(brain, set()).add(local_id(agent))
    arena_of: dict[int, int] = {}
    for brain, agents in ids.items():
        if len(agents) > most[brain]:
            raise BadInputError(
                f"teams.arenas splits agents by id, but the ids of {brain} come and go. Register each arena's agents "
                "in a SimpleMultiAgentGroup and remove teams.arenas."
            )
        if len(agents) % arenas:
            raise BadInputError(
                f"The {len(agents)} agents of {brain} do not split into {arenas} arenas. Correct teams.arenas."
            )
        arena_of |= {agent: rank * arenas // len(agents) for rank, agent in enumerate(sorted(agents))}
    return arena_of


def check_listed(config: Config, specs: Sequence[BrainSpec], unseen: Sequence[str]) -> None:
    """Report a behaviour that the settings do not name, where they were meant to name them all."""
    listed = routing.listed_behaviors(config)
    for behavior in sorted({spec.behavior for spec in specs} - set(listed)):
        problem = f"The scene has the behaviour '{behavior}', and the configuration does not."
        nearest = suggest(behavior, unseen or listed).replace("Did you mean", "Is it").replace("Choose from", "It has")
        if routing.OTHERS not in config.brains and config.run.unlisted_behaviors == "refuse":
            raise BadInputError(
                f"{problem} {nearest} Use the same name in both, add default_settings, or train it with unity-rl's "
                "own defaults: --set run.unlisted_behaviors=train."
            )
        if routing.OTHERS in config.brains and listed:
            log.log(logging.WARNING if unseen else logging.INFO, f"{problem} {nearest} It gets the default settings.")


def check_team_settings(config: Config, plans: Sequence[Plan], history: Sequence[Members]) -> None:
    teams = [plan.team for plan in plans if not plan.team.independent]
    if (changed := config.teams.changed("arenas", "max_size", "join")) and not teams:
        raise BadInputError(f"teams.{changed[0]} needs a team algorithm. Remove it, or pass --algo masac.")
    if config.teams.arenas > 1 and not any(team.arena_of for team in teams):
        raise BadInputError("teams.arenas splits ungrouped agents, and this scene's agents have groups. Remove it.")
    seen = {local_id(group) for now in history for group in now.values() if group}
    if unknown := {group for groups in config.teams.join for group in groups} - seen:
        raise BadInputError(f"teams.join names the groups {sorted(unknown)}, but the scene has {sorted(seen)}.")
