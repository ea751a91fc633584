"""Targets, losses, the optimiser and exploration noise, on worked numbers."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from tests.toy_envs import Cues, make
from unity_rl.algorithms import losses, schedules
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.exploration import DecisionRequest, SlotNoise
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.values import ValueHead
from unity_rl.experience.buffer import cut_every
from unity_rl.networks.heads import GaussianHead, SquashedGaussianHead, gumbel_like
from unity_rl.settings.agent import AgentSettings
from unity_rl.spec import ActionSpec
from unity_rl.steps import BrainStep, Step

BRANCHES = [slice(0, 2), slice(2, 5)]


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def test_td_target():
    target = losses.td_target(reward=tensor([1.0, 2]), discount=tensor([0.5, 0]), next_value=tensor([10.0, 10]))
    assert target.tolist() == [6, 2]


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="equal shapes"):
        losses.td_target(reward=torch.ones(3), discount=torch.ones(3), next_value=torch.ones(3, 1))


def test_td_loss_sums_twins_and_skips_absent_members():
    values, target = tensor([[1.0, 2, 99], [3, 0, 99]]), torch.zeros(3)
    assert losses.td_loss(values=values, target=target, weights=tensor([1.0, 1, 0])) == (1 + 4) / 2 + 9 / 2
    assert losses.td_loss(values=values, target=target, weights=torch.zeros(3)) == 0


def test_standardising_ignores_absent_members():
    assert_close(losses.standardised(tensor([1.0, 5, 99]), tensor([1.0, 1, 0]))[:2], tensor([-1.0, 1]))


def test_gumbel_samples_are_one_hot_with_the_softmax_gradient():
    logits, noise = tensor([0.0, 1, 2, 0, 0], requires_grad=True), tensor([1.0 + 2 * math.log(3), 0, 0, 0, 1])
    sample = losses.straight_through_gumbel(logits=logits, noise=noise, branches=BRANCHES, temperature=2)
    assert sample.tolist() == [1, 0, 1, 0, 0]
    slope = 0.75 * 0.25 / 2  # p(1 - p) over the temperature
    assert_close(torch.autograd.grad(sample[0], logits)[0], tensor([slope, -slope, 0, 0, 0]))


def test_divergence():
    target, model = tensor([[0.5, 0.5], [0.9, 0.1]]).log(), tensor([[0.25, 0.75], [0.9, 0.1]]).log()
    assert losses.divergence(target=target, model=model).tolist() == pytest.approx([0.5 * math.log(4 / 3), 0])


def test_gumbel_noise_samples_the_softmax():
    logits = tensor([0.1, 0.3, 0.6]).log().expand(20_000, 3)
    assert_close((logits + gumbel_like(logits)).argmax(1).bincount() / 20_000, logits[0].exp(), atol=0.015, rtol=0)


def test_double_dqn_values_the_choosers_best_allowed_action():
    chooser, judge = tensor([[1.0, 0, 9, 1, 2]]), tensor([[10.0, 20, 500, 400, 300]])
    allowed = tensor([[True, True, False, True, True]])
    assert losses.greedy_value(chooser=chooser, judge=judge, allowed=allowed, branches=BRANCHES) == 10 + 300
    assert losses.greedy_value(chooser=judge, judge=judge, allowed=allowed, branches=BRANCHES) == 20 + 400


def test_a_projection_splits_each_atom_between_its_neighbours_and_stops_at_the_bounds():
    moved = losses.projected(atoms=tensor([-9, 0.25, 1]), probabilities=tensor([0.2, 0.4, 0.4]), bound=1)
    assert_close(moved, tensor([0.2, 0.3, 0.5]))


def test_a_categorical_target_is_the_lower_twins_distribution_shifted_and_discounted():
    head = ValueHead(3)  # atoms at -5, 0 and 5
    chances = tensor([[0.1, 0.1, 0.8], [0.25, 0.5, 0.25]]).view(2, 1, 1, 3)
    following = head.estimate(chances.log(), shift=torch.ones(2, 1, 1))
    target = head.target(reward=tensor([[0.5]]), discount=tensor([[0.5]]), following=following)
    assert_close((target.mean, target.atoms), (tensor([[1.0]]), tensor([[[-1.5, 1, 3.5]]])))
    wanted = tensor([0.25 * 0.3, 0.25 * 0.7 + 0.5 * 0.8 + 0.25 * 0.3, 0.5 * 0.2 + 0.25 * 0.7])
    assert_close(head.loss(chances.log(), None, target, torch.ones(1, 1)), -(wanted * chances.log()).sum())


def test_the_temperature_rises_only_where_entropy_is_too_low():
    log_temperature = torch.zeros(2, requires_grad=True)
    loss = losses.temperature_loss(log_temperature=log_temperature, entropy=tensor([0.0, 3]), target=tensor([1.0, 1]))
    assert torch.autograd.grad(loss, log_temperature)[0].tolist() == [-1, 2]


def test_the_surrogate_clips_gains_and_not_losses():
    log_ratio = tensor([2, 2, 0.5, 0.5, 1.1]).log().requires_grad_()
    surrogate = losses.clipped_surrogate(log_ratio=log_ratio, advantages=tensor([1.0, -1, 1, -1, 2]), clip=0.2)
    assert_close(surrogate, tensor([1.2, -2, 0.5, -0.8, 2.2]))
    assert_close(torch.autograd.grad(surrogate.sum(), log_ratio)[0], tensor([0, -2, 0.5, 0, 2.2]))


def test_advantages_match_a_plain_loop_over_interleaved_trajectories():
    rng, gamma, lam, count = np.random.default_rng(0), 0.9, 0.8, 200
    agents, endings = rng.integers(3, size=count), rng.choice(["on", "end", "limit"], count, p=[0.9, 0.05, 0.05])
    reward, value, next_value = rng.normal(size=(3, 2, count))
    expected, following = np.zeros((2, count)), np.full(count, -1)
    for agent in range(3):
        ahead, later = 0, -1
        for row in np.flatnonzero(agents == agent)[::-1]:
            if endings[row] != "on":
                ahead, later = 0, -1
            future = 0 if endings[row] == "end" else gamma * next_value[:, row]
            expected[:, row] = ahead = reward[:, row] + future - value[:, row] + gamma * lam * ahead
            following[row], later = later, row
    discount = tensor(gamma * (endings != "end")).expand(2, -1)
    errors = losses.td_target(reward=tensor(reward), discount=discount, next_value=tensor(next_value)) - tensor(value)
    advantages = losses.generalised_advantages(errors=errors, decay=lam * discount, following=tensor(following))
    assert_close(advantages, tensor(expected))


def test_the_squashed_density_matches_torchs_distributions():
    head = SquashedGaussianHead(ActionSpec(2))
    actions, log_density = head.sample(tensor([0.3, -0.5, 0, -0.2], dtype=torch.float64).expand(50_000, 4))
    raw = actions.atanh()
    assert_close(raw.mean(0).tolist(), [0.3, -0.5], atol=0.01, rtol=0)
    normal = torch.distributions.Normal(raw.mean(0), raw.std(0))
    expected = (normal.log_prob(raw) - (1 - actions.square()).log()).sum(1)
    assert (log_density - expected).abs().mean() < 0.02


def test_ppos_hybrid_score_matches_torchs_distributions():
    head, outputs = GaussianHead(ActionSpec(2, (3,)), 0.5), torch.randn(4, 5)
    raw, discrete = torch.randn(4, 2), tensor([[0], [1], [1], [0]])
    log_probability, entropy = head.score(outputs, tensor([True, True, False]).expand(4, 3), raw, discrete)
    normal = torch.distributions.Normal(outputs[:, :2], 0.5)
    choice = torch.distributions.Categorical(logits=outputs[:, 2:4])
    assert_close(log_probability, normal.log_prob(raw).sum(1) + choice.log_prob(discrete[:, 0]))
    assert_close(entropy, normal.entropy().sum(1) + choice.entropy())


@pytest.mark.parametrize(("decay", "limit", "schedule"), [(0, None, "constant"), (0.1, 0.5, "linear")])
def test_the_optimiser_matches_adamw(decay, limit, schedule):
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser([ours], 0.01, AgentSettings(weight_decay=decay, max_grad_norm=limit, lr_schedule=schedule))
    reference = torch.optim.AdamW(theirs.parameters(), weight_decay=decay)
    for step in range(20):
        inputs = torch.randn(8, 3) * (1 + step % 3)
        optimiser.descend(ours(inputs).square().sum(), step / 20)
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), limit or math.inf)
        reference.param_groups[0]["lr"] = 0.01 * (1 - step / 20 * (schedule == "linear"))
        reference.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_target_moves_by_tau():
    online = nn.Linear(1, 1, bias=False)
    nn.init.constant_(online.weight, 1)
    target = Target(online)
    nn.init.constant_(online.weight, 5)
    target.follow(0.25)
    assert (target(torch.ones(1)), online(torch.ones(1))) == (2, 5)


def test_a_schedule_stops_at_its_end():
    settings = DQNSettings(epsilon_start=1, epsilon_final=0.5, epsilon_decay=0.5)
    runs = [SimpleNamespace(peak_progress=progress) for progress in (0, 0.25, 0.5, 1)]
    assert [schedules.epsilon(settings, run) for run in runs] == [1, 0.75, 0.5, 0.5]


@pytest.mark.parametrize("correlations", [[0.85], [0], [0, 0.75, 0.96]])
def test_noise_has_unit_deviation_and_the_mean_of_its_correlations(correlations):
    noise, rng, slot_ids = SlotNoise(1, correlations), np.random.default_rng(0), np.arange(10_000)
    deciding = (DecisionRequest({}, *np.divmod(slot_ids, 4), np.full(10_000, starting)) for starting in (True, False))
    first, second = (noise.sample(own, rng)[:, 0] for own in deciding)
    assert [first.std(), second.std(), np.mean(first * second)] == pytest.approx(
        [1, 1, np.mean(correlations)], abs=0.04
    )


def test_noise_follows_its_agent_and_restarts_with_its_episode():
    env = Cues({"A": (ActionSpec(50), 1)})
    agent = make(env, "ddpg", noise="ou", ou_theta=1e-4, noise_scale=0.1, warmup_steps=0)
    everyone = env.reset().brains["A"].decisions

    def noise(deciding, ending):
        step = Step({"A": BrainStep(everyone.take(np.array(ending, int)), everyone.take(np.array(deciding)))})
        return agent.act(step)["A"].continuous

    first, second = noise([0, 1, 2, 3], []), noise([3, 1, 0], [1])
    change = np.abs(second - first[[3, 1, 0]]).mean(1)
    assert max(change[0], change[2]) < 0.005
    assert change[1] > 0.05


def test_a_horizon_cuts_each_chain_from_its_own_start():
    links = np.array([2, 3, 4, -1, 5, 6, -1])  # 0-2-4-5-6 and 1-3
    assert cut_every(2, links).tolist() == [2, 3, -1, -1, 5, -1, -1]
    assert cut_every(3, links).tolist() == [2, 3, 4, -1, -1, 6, -1]
    assert cut_every(None, links).tolist() == links.tolist()
