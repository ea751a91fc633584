"""The table of defaults: every value that differs from its schema's, with the reason for it.

A value may follow a size of the scene smoothly. None follows a threshold, a kind of scene or a name. The run's
length only bounds a very short run's warm-up, so a short run is the start of a long one. `schedules.py` has what
changes during a run.

`recipe.resolve` goes down the table, so a later rule for the same key wins, and a rule may read earlier choices.
No rule touches a key that the user gave.
"""

from collections.abc import Callable
from types import UnionType
from typing import Any, NamedTuple

from unity_rl.algorithms.ddpg.settings import DDPGSettings, MADDPGSettings, MATD3Settings, TD3Settings
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.inverse_q.settings import InverseQSettings
from unity_rl.algorithms.ppo.settings import POCASettings, PPOSettings
from unity_rl.algorithms.sac.settings import SoftSettings
from unity_rl.algorithms.schedules import MOST_DECISIONS_A_ROUND
from unity_rl.settings.agent import (
    AgentSettings,
    OfflineSettings,
    PlayingSettings,
    RecurrentSettings,
    ReplaySettings,
    RolloutSettings,
    gives_a_share_of_the_run,
)
from unity_rl.settings.profile import SceneProfile
from unity_rl.spec import ActionSpec

Formula = Callable[[Any, SceneProfile], Any]  # of the settings so far, and the scene
MEMBERS_IN_A_BATCH = 256  # at most, so that an update costs about the same in a team of any size


class Rule(NamedTuple):
    """One default, for the algorithms whose settings are of that class."""

    algorithms: type[AgentSettings] | UnionType
    key: str
    value: Any  # or a `Formula` for it
    reason: str


def listed_defaults(kind: type[AgentSettings]) -> dict[str, Any]:
    """Return an algorithm's defaults from the table. Those that follow the scene or other settings are null."""
    rules = [rule for rule in RULES if issubclass(kind, rule.algorithms)]
    return {rule.key: None if callable(rule.value) else rule.value for rule in rules}


def noise_variance(actions: ActionSpec) -> float:
    """Return the variance that exploring adds to all continuous actions together, in units of two, and at least 1."""
    return max(actions.continuous / 2, 1)


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


def _rounded(size: float, multiple: int) -> int:
    return multiple * round(size / multiple)


def _pace(settings: AgentSettings, scene: SceneProfile) -> str:
    given = {key: value for key, value in settings if key in settings.model_fields_set}
    return "length" if gives_a_share_of_the_run(given) else "learning"


def _first_discount(usual: float) -> Formula:
    return lambda settings, _: settings.gamma if "gamma" in settings.model_fields_set else min(usual, settings.gamma)


def _handover_steps(settings: AgentSettings, scene: SceneProfile) -> int | None:
    return 1000 * (1 + scene.action_count) if settings.init_actors else None


def _warmup_steps(settings: ReplaySettings, scene: SceneProfile) -> int:
    return min(25 * (4 + scene.action_count) ** 2, 5000, scene.steps // 4)  # a very short run must learn too


def _batch_size(settings: ReplaySettings, scene: SceneProfile) -> int:
    alone = _rounded(_within(100 * scene.action_count**0.5, 128, 256), 16)
    return max(min(alone, MEMBERS_IN_A_BATCH // scene.team_size), 16)


def _decisions_an_update(settings: ReplaySettings, scene: SceneProfile) -> float:
    """Grow a little slower than the agents do: 2.5 decisions for 10 agents, and 14 for 100."""
    update_cost = noise_variance(scene.actions) ** (1 / 3)  # more actions make an update cost more
    usual = 0.45 * scene.agents**0.75 * update_cost
    return round(_within(usual, 1.0, MOST_DECISIONS_A_ROUND), 2)


def _update_taper(settings: ReplaySettings, scene: SceneProfile) -> int | None:
    is_given = "update_every" in settings.model_fields_set and settings.update_every is not None
    return None if is_given else _rounded(12_000 * (1 + scene.actions.continuous) ** 1.5, 1000)


def _critic_layers(settings: SoftSettings, scene: SceneProfile) -> tuple[int, int]:
    width = _rounded(_within(90 * scene.action_count**0.5, 128, 256), 16)
    return (width, width) if not settings.critic_body else settings.critic_layers  # type: ignore[return-value]


def _noise_correlation(settings: SoftSettings, scene: SceneProfile) -> tuple[float, ...]:
    return tuple(round(kept ** noise_variance(scene.actions) ** 2, 2) for kept in (0.0, 0.75, 0.96))


def _continuous_entropy(settings: SoftSettings, scene: SceneProfile) -> float:
    return -round(_within(scene.actions.continuous / 6, 0.5, 1.0), 2)


def _tau(settings: SoftSettings, scene: SceneProfile) -> float:
    tau: float = 0.05 / noise_variance(scene.actions) ** 0.5 / max(settings.effort_factor, 1)
    return round(tau, 4)


def _sequence_length(settings: AgentSettings) -> int:
    memory = settings.group(RecurrentSettings).memory
    return memory.sequence_length if memory else 0


def _rollout_size(settings: RolloutSettings, scene: SceneProfile) -> int:
    usual = int(_within(32 * scene.agents, 512, 4096))
    # A rollout's end cuts every agent's sequence.
    return max(usual, settings.batch_size or 0, _sequence_length(settings) * min(max(scene.agents, 4), 128))


def _minibatch_size(settings: RolloutSettings, scene: SceneProfile) -> int:
    rollout = settings.rollout_size or 0
    return max(rollout // 8, min(4 * _sequence_length(settings), rollout), 2)


def _by_pace(learning: float, length: float) -> Formula:
    return lambda settings, _: learning if settings.pace == "learning" else length


def _eased(usual: float, power: float) -> Formula:
    """Return a formula for a value that falls as the effort rises above its default."""
    return lambda settings, _: usual / max(settings.effort_factor, 1) ** power


_TD3 = "This is what makes TD3 of DDPG."
_STRAYING = "Teammates find what pays together only by straying far, and for some time."
_EFFORT = "It measured best. Above the usual effort it falls, or a small replay would be learnt by heart."
_EARLY = "Exploration should outlast the first updates, in which the pace of learning is quick."
_MEASURED = "It measured best for this algorithm."
_SHORT_HORIZON = "Values are less noisy over a short horizon. A given gamma holds throughout."

RULES = (
    # All algorithms.
    Rule(AgentSettings, "pace", _pace, "Schedules follow the updates so far, unless you give a share of the run."),
    Rule(OfflineSettings, "pace", "length", "A run on recordings always has a length."),
    Rule(
        PlayingSettings,
        "gamma",
        _by_pace(learning=0.997, length=0.99),
        "At the pace of learning it is only a bound for late rewards. Over a length, the discount grows all the way.",
    ),
    Rule(InverseQSettings, "gamma", 0.9, _MEASURED),
    Rule(InverseQSettings, "lr", 2e-3, _MEASURED),
    Rule(AgentSettings, "gamma_start", _first_discount(0.96), _SHORT_HORIZON),
    Rule(PlayingSettings, "handover_steps", _handover_steps, "A critic of more actions takes longer to learn."),
    # Those that learn from replay.
    Rule(ReplaySettings, "replay_size", None, "The whole run, as far as a limit and the free memory allow."),
    Rule(ReplaySettings, "batch_size", _batch_size, "It grows with the actions, and shrinks with a team's members."),
    Rule(ReplaySettings, "warmup_steps", _warmup_steps, "More actions take more random play to try out."),
    Rule(
        ReplaySettings, "update_taper", _update_taper, "More continuous actions go on gaining from updates for longer."
    ),
    Rule(
        ReplaySettings, "update_every", _decisions_an_update, "The more agents play at once, the cheaper a decision is."
    ),
    Rule(ReplaySettings, "averaging", 0.05, "The latest weights jump about, and their average plays more steadily."),
    Rule(
        SoftSettings | DQNSettings,
        "novelty",
        lambda settings, _: 0.0 if settings.curiosity or settings.rnd or settings.gail or settings.rewards else 0.05,
        "It explores until it has met a reward, unless a reward signal is there to guide it.",
    ),
    Rule(
        ReplaySettings,
        "rehearsal",
        lambda settings, _: 0.0 if settings.sampler else 0.3,
        "A rare reward would seldom be in a batch, unless your sampler puts it there.",
    ),
    # SAC, for lone agents and teams.
    Rule(SoftSettings, "residual", True, _MEASURED),
    Rule(SoftSettings, "critic_layers", _critic_layers, "A critic of more actions needs more width."),
    Rule(
        SoftSettings,
        "bins",
        lambda settings, _: 51 if settings.normalize_rewards and not settings.losses else 0,
        "A distribution is learnt alike at any scale. It needs normalised rewards, and the built-in loss.",
    ),
    Rule(
        SoftSettings,
        "min_n_step",
        lambda _, scene: round(3 ** min(scene.actions.continuous / 3, 1), 2),
        "The more joints act at once, the less a single decision shows of a coming fall.",
    ),
    Rule(SoftSettings, "horizon_share", 0.1, "Where rewards come all the time, looking further only adds noise."),
    Rule(
        SoftSettings,
        "noise_correlation",
        _noise_correlation,
        "Noise at several paces at once finds gaits and far goals. Held on many actions, it would topple a body.",
    ),
    Rule(SoftSettings, "continuous_entropy", _continuous_entropy, "The more actions vary at once, the less each may."),
    Rule(
        SoftSettings,
        "discrete_entropy_start",
        lambda settings, _: None if "discrete_entropy" in settings.model_fields_set else 0.7,
        "Varied choices find what pays, also together with others. A given discrete_entropy holds throughout.",
    ),
    Rule(SoftSettings, "lr_schedule", "constant", "The average of the weights gives what a falling rate would."),
    Rule(SoftSettings, "actor_lr", _eased(1e-3, 0.5), _EFFORT),
    Rule(SoftSettings, "critic_lr", _eased(2e-3, 0.5), _EFFORT),
    Rule(SoftSettings, "tau", _tau, "Targets follow more slowly with more actions, and with more effort."),
    Rule(
        SoftSettings,
        "weight_decay",
        lambda settings, _: 0.03 * max(settings.effort_factor - 1, 0),
        "Only above the usual effort must it keep a small replay from being learnt by heart.",
    ),
    # DQN, and DDPG and its variants.
    Rule(DQNSettings, "epsilon_decay", _by_pace(learning=0.4, length=0.2), _EARLY),
    Rule(DDPGSettings, "noise_decay", _by_pace(learning=0.7, length=0.5), _EARLY),
    Rule(
        DDPGSettings, "actor_lr", 2e-4, "Once failures cease the critic is nearly flat, and a faster actor drifts away."
    ),
    Rule(TD3Settings | MADDPGSettings, "actor_lr", 5e-4, _MEASURED),
    Rule(TD3Settings | MATD3Settings, "twin_critics", True, _TD3),
    Rule(TD3Settings | MATD3Settings, "policy_delay", 2, _TD3),
    Rule(TD3Settings | MATD3Settings, "target_noise", 0.2, _TD3),
    Rule(MADDPGSettings, "noise", "ou", _STRAYING),
    Rule(MADDPGSettings, "noise_scale", 0.3, _STRAYING),
    Rule(
        DDPGSettings, "noise_final", lambda settings, _: round(settings.noise_scale / 4, 6), "A quarter of noise_scale."
    ),
    # PPO and its variants.
    Rule(RolloutSettings, "rollout_size", _rollout_size, "32 decisions of each agent, and room for its sequence."),
    Rule(RolloutSettings, "batch_size", _minibatch_size, "An eighth of a rollout."),
    Rule(PPOSettings, "gamma_start", _first_discount(0.985), _SHORT_HORIZON),
    Rule(PPOSettings, "actor_lr", 1e-3, _MEASURED),
    Rule(PPOSettings, "max_grad_norm", 0.5, _MEASURED),
    Rule(POCASettings, "pool_rewards", True, "mlagents-learn's POCA does so."),
)
