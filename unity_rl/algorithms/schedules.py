"""Every number that changes in the course of a run, as a function of the settings and of what the run has measured."""

import math
from typing import Protocol

from unity_rl.algorithms.ddpg.settings import DDPGSettings
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.ppo.settings import PPOSettings
from unity_rl.algorithms.rarity import rarity
from unity_rl.algorithms.sac.settings import SoftSettings
from unity_rl.settings.agent import AgentSettings, ReplaySettings, Schedule, SharingSettings
from unity_rl.settings.reward_signals import CloningSettings

EARLY_UPDATES = 2500  # progress is 0.29 after these, 0.5 after three times as many, and 0.9 after 99 times
HORIZON_UPDATES = 20_000, 4000  # where none and all episodes fail; three times as many double the horizon
MOST_DECISIONS_A_ROUND = 32
SHORTEST_HORIZON = 10  # decisions, however short the episodes are
# With this many rewards in replay, each way of searching for them is down to a third. It ends at twice as many.
ENOUGH_FOR_NOVELTY, ENOUGH_FOR_CHANCE = 1, 5
NEGLIGIBLE_SHARE = 0.02  # a schedule that fades ends here
RANDOM_SHARE, RANDOM_STRETCHES = 0.5, 2  # of a search; and its stretches while the run doubles in length
VERY_RARE_GAP = 250  # decisions between rewards, at which pessimism has halved
ONE_STEP_REACH = 25  # decisions, up to which a target holds only one reward
GAP_OVER_REACH, REWARDS_TO_TRUST = 3, 100  # once rewards are many; and how many take it half of the way there
LONGEST_N_STEP, N_STEP_SHARE = 10, 0.1  # of the mean episode


class Statistics(Protocol):
    """What a run has measured so far. `BatchSource` describes each."""

    steps: int
    updates: int
    progress: float
    peak_progress: float
    longest_episode: int
    reward_gap: float
    rewards_met: float
    apartness: float
    ends: int
    true_ends: int


def progress(settings: AgentSettings, updates: int, share_done: float) -> float:
    """Return how far the schedules have come, from 0 to 1. At the pace of learning they never quite arrive."""
    return share_done if settings.pace == "length" else 1 - (1 + updates / EARLY_UPDATES) ** -0.5


def scalars(settings: AgentSettings, run: Statistics) -> dict[str, float]:
    """Return the numbers that this algorithm's objectives read, by name."""
    values = {"progress": run.peak_progress, "discount": discount(settings, run)}
    if isinstance(settings, SoftSettings):
        values["continuous_entropy"] = _falling(settings.entropy_start, settings.continuous_entropy, run)
        values["discrete_entropy"] = _falling(settings.discrete_entropy_start, settings.discrete_entropy, run)
        values["pessimism"] = pessimism(settings, run)
    if isinstance(settings, PPOSettings):
        values["clip"] = settings.clip
        if settings.clip_schedule == "linear":
            values["clip"] = _linear(settings.clip, min(settings.clip, 0.1), run.progress)
        values["entropy_bonus"] = settings.entropy_bonus
        if settings.entropy_schedule == "linear":
            values["entropy_bonus"] *= 1 - run.peak_progress
    if isinstance(settings, DQNSettings):
        values["epsilon"] = epsilon(settings, run)
    return values


def learning_rate_share(schedule: Schedule, progress: float) -> float:
    """Return the share of its first learning rate that an optimiser has at this point."""
    return max(1 - progress, 1e-3) if schedule == "linear" else 1.0


def pessimism(settings: SoftSettings, run: Statistics) -> float:
    """Return the lower twin's weight in a value.

    Doubt guards against failing, and where nothing can fail it only keeps the policy from trying (Lee et al. 2025).
    Where rewards are very rare, values are smaller than the twins' disagreement, and doubt would wipe them out.
    """
    if settings.pessimism is not None:
        return settings.pessimism
    return min(2 * _failing_share(run), 1.0) / (1 + run.reward_gap / VERY_RARE_GAP)


def epsilon(settings: DQNSettings, run: Statistics) -> float:
    """Return DQN's chance of a random action."""
    return _linear(settings.epsilon_start, settings.epsilon_final, run.peak_progress / settings.epsilon_decay)


def noise_scale(settings: DDPGSettings, run: Statistics) -> float:
    """Return the deviation of DDPG's exploration noise."""
    return _linear(settings.noise_scale, settings.noise_final or 0, run.peak_progress / settings.noise_decay)


def cloning_faded(settings: CloningSettings, run: Statistics) -> float:
    """Return how far cloning has faded: it is at full strength at 0, and over at 1."""
    if settings.steps is None:
        return 2 * run.peak_progress
    return run.steps / settings.steps if settings.steps else 0.0


def novelty_weight(settings: ReplaySettings, run: Statistics) -> float:
    """Return the weight of the bonus for seldom seen situations. It soon fades, or it would drown the first rewards."""
    return settings.novelty * _searching(run, ENOUGH_FOR_NOVELTY)


def _searching(run: Statistics, enough: float) -> float:
    """Return how far the run is still searching for rewards: 1 while replay holds none, and 0 once it has enough."""
    share = math.exp(-((run.rewards_met / enough) ** 2))
    return share if share > NEGLIGIBLE_SHARE else 0.0


def plays_at_random(settings: ReplaySettings, run: Statistics) -> bool:
    """Return whether agents act at random now: in the warm-up, and in some stretches of the search for rewards.

    A policy that seeks novelty finds far goals, but can miss what chance finds, such as two agents acting together.
    """
    warmup_steps = settings.warmup_steps or 0
    if settings.init_actors or run.steps < warmup_steps:
        return not settings.init_actors
    phase = RANDOM_STRETCHES * math.log2(max(run.steps, 1) / max(warmup_steps, 1)) % 1
    return bool(settings.novelty) and phase > 1 - RANDOM_SHARE * _searching(run, ENOUGH_FOR_CHANCE)


def decisions_a_round(settings: ReplaySettings, steps: int) -> float:
    """Return the decisions between rounds of updates. Early ones teach the most, so the rounds thin out."""
    first = settings.update_every or 1
    tapered: float = first * (1 + steps / settings.update_taper) ** 0.5 if settings.update_taper else first
    return max(min(tapered, MOST_DECISIONS_A_ROUND), first) / settings.updates_factor


def reach(run: Statistics) -> float:
    """Return how many decisions a reward may lie behind its cause.

    With few rewards to go by, that is the whole gap between them. But a poor player mostly waits for luck, and looking
    across all that waiting blurs the credit. So once rewards are many, it is only a part of the gap.
    """
    return float(run.reward_gap / GAP_OVER_REACH ** _trust(run))


def hidden_teammates(settings: AgentSettings, run: Statistics) -> float:
    """Return the share of a batch in which a member's attention critic does not see its teammates.

    It would tell a few rehearsed rewards apart by what the others happened to do, and learn nothing that carries over.
    Members who are paid together need to see each other, to learn what earned it.
    """
    if not settings.group(ReplaySettings).rehearsal or settings.group(SharingSettings).critic_input != "attention":
        return 0.0
    share = run.apartness * rarity(run.reward_gap) * (1 - _trust(run))
    return share if share > NEGLIGIBLE_SHARE else 0.0


def _trust(run: Statistics) -> float:
    """Return how far storage holds enough rewards to go by, from 0 to 1."""
    return run.rewards_met / (run.rewards_met + REWARDS_TO_TRUST)


def n_step(settings: ReplaySettings, run: Statistics, episode_length: float) -> int:
    """Return how many rewards a target sums before it bootstraps.

    Longer sums carry a rare reward back sooner, and are biased by the exploring actions along the way.
    """
    wanted: float = min((reach(run) / ONE_STEP_REACH) ** 2, N_STEP_SHARE * episode_length, LONGEST_N_STEP)
    return settings.n_step or round(max(wanted, settings.min_n_step if run.true_ends else 1))


def discount(settings: AgentSettings, run: Statistics) -> float:
    """Return the discount for one decision. Its horizon is 1 / (1 - discount).

    Values are far less noisy over a short horizon, so it starts short and grows (as in Schwarzer et al. 2023). The
    reach comes on top, so that a late reward is always in sight.
    """
    if settings.gamma_start is None:
        return settings.gamma
    if settings.gamma_start >= settings.gamma:
        return settings.gamma_start
    first, last = (1 / max(1 - gamma, 1e-6) for gamma in (settings.gamma_start, settings.gamma))
    if settings.pace == "length":
        grown = first * (last / first) ** min(2 * run.peak_progress, 1)
    else:
        grown = first * (1 + run.updates / _linear(*HORIZON_UPDATES, _failing_share(run))) ** 0.5
    # A failure can have causes far back. Where episodes only run out of time, a short look ahead does as well.
    useful_share = _linear(settings.horizon_share, 0.5, _failing_share(run))
    horizon = min(grown, max(useful_share * run.longest_episode, first)) + reach(run)
    most_for_episodes = max(run.longest_episode / 2, min(first, SHORTEST_HORIZON))
    return float(min(1 - 1 / min(horizon, most_for_episodes), settings.gamma))


def _failing_share(run: Statistics) -> float:
    """Return the share of episodes that end before their time limit. Until some have ended, it is taken to be 1."""
    return (run.true_ends + 1) / (run.ends + 1)


def _falling(start: float | None, final: float, run: Statistics) -> float:
    return final if start is None else _linear(start, final, run.peak_progress)


def _linear(start: float, end: float, share: float) -> float:
    return start + (end - start) * min(share, 1.0)
