"""Each algorithm's whole update, against its paper's equations worked out here without `algorithms.losses`."""

import dataclasses
from copy import deepcopy
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn.functional import one_hot
from torch.testing import assert_close

from tests.toy_envs import BRANCHES, CONTINUOUS, Toy, make
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step

GAMMA, TAU, ACTOR_LR, CRITIC_LR = 0.9, 0.1, 0.003, 0.005
HYBRID, SIZES = ActionSpec(2, (3, 4)), [3, 4]
NORMAL = torch.tensor([1.0, -3.0])  # the second lies beyond TD3's clip
UNIFORM = torch.tensor([0.2, 0.9, 0.5, 0.7, 0.1, 0.4, 0.8])
PLAIN = {"gamma": GAMMA, "normalize": False, "normalize_rewards": False, "lr_schedule": "constant"}
RATES = {"actor_lr": ACTOR_LR, "critic_lr": CRITIC_LR}


class Drift(Toy):
    """Random observations, rewards and masks. Arena 0 truly ends every 3 steps, and arena 1 times out every 4."""

    def __init__(self, actions, members=1):
        self.spec = BrainSpec("Drift", (SensorSpec("state", (3,)),), actions)
        self.brains, self.members, self._arena = {"Drift": self.spec}, members, np.arange(2).repeat(members)

    def reset(self):
        self._rng, self._time, self.outcomes = np.random.default_rng(0), 0, []
        return Step({"Drift": BrainStep(Records.empty(self.spec), self._records(paid=False))}, restarted=[0])

    def send(self, actions):
        self._time += 1

    def receive(self):
        ended, reached, fresh = self._time % (3 + self._arena) == 0, self._records(), self._records(paid=False)
        self.outcomes.append((reached, ended))
        terminals = dataclasses.replace(reached, truncated=self._arena == 1).take(ended)
        decisions = Records.join([reached, fresh]).take(np.arange(len(ended)) + ended * len(ended))
        return Step({"Drift": BrainStep(terminals, decisions)})

    def _records(self, paid=True):
        count, rng = len(self._arena), self._rng
        given = {"rewards": paid * rng.normal(size=count), "groups": (self._arena + 1) * (self.members > 1)}
        given["allowed"] = masks(self.spec.actions, count, rng)
        return Records.of(self.spec, range(count), [rng.normal(size=(count, 3))], **given)


def masks(actions, count, rng):
    allowed = np.ones((count, actions.choices), bool)
    for span in actions.branch_slices:
        allowed[np.arange(count), rng.integers(span.start, span.stop, count)] = False
    return allowed


def fill(env, agent, steps):
    """Stores that many whole transitions for each agent, without learning. Returns the decisions and their answers."""
    step, played = env.reset(), []
    for _ in range(steps + 1):
        actions = agent.act(step)
        agent.observe(step, actions)
        played.append((step.brains["Drift"].decisions, actions["Drift"]))
        step = env.step(actions)
    return played[:-1]


@torch.no_grad()
def shake(module, deviation=0.3):
    """New targets equal their networks, and new twins all give about 0, so that confusing them would not show."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight += deviation * torch.randn(weight.shape, generator=generator)


def prepared(env, agent):
    fill(env, agent, 12)
    algorithm = agent.trainers[0].algorithm
    shake(algorithm)
    batch = algorithm.experience.sample(24, 1)
    assert batch.discount.unique().tolist() == pytest.approx([0, GAMMA])
    return algorithm, batch


def replaying(algo, actions, members=1, **changes):
    env = Drift(actions, members)
    return prepared(env, make(env, algo, **PLAIN, **changes))


def run_update(algorithm, batch, number=2):
    algorithm.updates = number - 1
    algorithm.set_schedules()
    algorithm.learner.run_stages.enabled = False  # tests/capture compares the captured update with this one
    return algorithm.learner.update(batch)


@pytest.fixture
def fixed_noise(monkeypatch):
    """The same for every sample, so that the order and the grouping of draws do not matter."""
    monkeypatch.setattr(torch, "randn_like", lambda like: NORMAL[: like.shape[-1]].expand_as(like).clone())
    monkeypatch.setattr(torch, "rand_like", lambda like: UNIFORM[: like.shape[-1]].expand_as(like).clone())


def assert_reports(metrics, name, loss):
    assert float(metrics[f"Losses/{name} Loss"]) == pytest.approx(loss.item(), rel=1e-4, abs=1e-5)


def assert_descended(before, after, loss, rate):
    """Adam's first step moves each weight by the rate, against its gradient."""
    gradients = torch.autograd.grad(loss, list(before.parameters()), retain_graph=True, materialize_grads=True)
    gradient = flat(gradients)
    clear = gradient.abs() > 1e-4  # rounding may turn the sign of the rest
    moved = flat(after.parameters()) - flat(before.parameters())
    assert clear.float().mean() > 0.3
    assert_close(moved[clear], -rate * gradient[clear].sign(), rtol=0.02, atol=0)


def assert_followed(before, after, online, tau):
    assert_close(flat(after.parameters()), (1 - tau) * flat(before.parameters()) + tau * flat(online.parameters()))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def branches(scores, allowed):
    """The scores of each branch, with forbidden choices out of reach."""
    return scores.masked_fill(~allowed, -1e9).split(SIZES, -1)


def one_hots(choices):
    return torch.cat([one_hot(choice.long(), size) for choice, size in zip(choices, SIZES, strict=True)], -1).float()


def best(scores, allowed):
    return one_hots([branch.argmax(-1) for branch in branches(scores, allowed)])


def taken(role):
    return one_hots(role["discrete"].unbind(-1))


def pair_view(own, others, present):
    """Each member's critic sees its own input, its teammate's, and which of the two it is."""
    own, others = (torch.cat([x, torch.ones_like(x[..., :1])], -1) * present[..., None] for x in (own, others))
    return torch.cat([own, others.flip(0), torch.eye(2)[:, None].expand(-1, own.shape[1], -1)], -1)


def smoothed(raw, noise):
    return (raw.tanh() + (noise * NORMAL).clamp(-0.5, 0.5)).clamp(-1, 1)


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize(("algo", "twins", "noise"), [("ddpg", 1, 0.0), ("td3", 2, 0.2)], ids=["ddpg", "td3"])
def test_lone_deterministic_update(algo, twins, noise):
    algorithm, batch = replaying(algo, CONTINUOUS, **RATES, tau=TAU, action_penalty=0.05)
    online = algorithm.actors[0].body, algorithm.critic, algorithm.target_actors[0], algorithm.target_critic
    actor, critic, target_actor, target_critic = deepcopy(online)
    (now,), (then,) = batch.now.roles, batch.then.roles
    metrics = run_update(algorithm, batch)

    def q(network, role, action):
        return network(torch.cat([role["vector"], action], -1))[..., 0]

    next_q = q(target_critic, then, smoothed(target_actor(then["vector"]), noise))
    assert len(next_q) == twins
    y = batch.reward + batch.discount * next_q.min(0).values
    critic_loss = sum((twin - y).square().mean() for twin in q(critic, now, now["continuous"]))
    assert_reports(metrics, "Value", critic_loss)
    assert_descended(critic, algorithm.critic, critic_loss, CRITIC_LR)

    raw = actor(now["vector"])  # judged by the first critic, after that one's step
    actor_loss = -q(algorithm.critic, now, raw.tanh())[0].mean() + 0.05 * raw.square().mean()
    assert_reports(metrics, "Policy", actor_loss)
    assert_descended(actor, algorithm.actors[0].body, actor_loss, ACTOR_LR)
    assert_followed(target_actor, algorithm.target_actors[0], algorithm.actors[0].body, TAU)
    assert_followed(target_critic, algorithm.target_critic, algorithm.critic, TAU)


@pytest.mark.parametrize(("algo", "members"), [("td3", 1), ("matd3", 2)], ids=["td3", "matd3"])
def test_deterministic_actors_and_targets_wait_for_every_second_update(algo, members):
    algorithm, batch = replaying(algo, CONTINUOUS, members)
    parts = algorithm.critic, algorithm.actors[0], algorithm.target_actors[0], algorithm.target_critic
    for number in range(1, 5):
        before = [flat(part.parameters()) for part in parts]
        run_update(algorithm, batch, number)
        moved = [not torch.equal(old, flat(part.parameters())) for old, part in zip(before, parts, strict=True)]
        assert moved == [True] + 3 * [number % 2 == 0]


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize(("sharing", "others"), [("per_agent", "replay"), ("shared", "current")])
@pytest.mark.parametrize(("algo", "twins", "noise"), [("maddpg", 1, 0.0), ("matd3", 2, 0.2)], ids=["maddpg", "matd3"])
def test_team_deterministic_update(algo, twins, noise, sharing, others):
    chosen = {"actors": sharing, "critics": sharing, "other_actions": others, "gumbel_temperature": 0.7, "tau": TAU}
    chosen["critic_input"] = "central"
    algorithm, batch = replaying(algo, HYBRID, 2, **RATES, **chosen, action_penalty=0.0, logit_penalty=0.0)
    online = algorithm.actors[0].body, algorithm.critic, algorithm.target_actors[0], algorithm.target_critic
    actor, critic, target_actor, target_critic = deepcopy(online)
    (now,), (then,) = batch.now.roles, batch.then.roles
    batch.now.present[1, :4] = batch.now.acted[1, :4] = 0  # dead, but still earning the group's reward
    batch.now.valued[1, :2] = 0  # an empty slot
    metrics = run_update(algorithm, batch)

    outputs = target_actor(then["vector"])
    ahead = torch.cat([then["vector"], smoothed(outputs[..., :2], noise), best(outputs[..., 2:], then["allowed"])], -1)
    next_q = target_critic(pair_view(ahead, ahead, batch.then.present))[..., 0]
    assert len(next_q) == twins
    y = batch.reward + batch.discount * next_q.min(0).values
    stored = torch.cat([now["vector"], now["continuous"], taken(now)], -1)
    q = critic(pair_view(stored, stored, batch.now.present))[..., 0]
    critic_loss = sum((twin - y).square()[batch.now.valued > 0].mean() for twin in q)
    assert_reports(metrics, "Value", critic_loss)
    assert_descended(critic, algorithm.critic, critic_loss, CRITIC_LR)

    outputs = actor(now["vector"])
    noisy = outputs[..., 2:] - (-UNIFORM.log()).log()
    soft = torch.cat([(branch / 0.7).softmax(-1) for branch in branches(noisy, now["allowed"])], -1)
    own = torch.cat([now["vector"], outputs[..., :2].tanh(), best(noisy, now["allowed"]) + soft - soft.detach()], -1)
    view = pair_view(own, stored if others == "replay" else own.detach(), batch.now.present)
    actor_loss = -algorithm.critic(view)[0, ..., 0][batch.now.acted > 0].mean()
    assert_reports(metrics, "Policy", actor_loss)
    assert_descended(actor, algorithm.actors[0].body, actor_loss, ACTOR_LR)
    assert_followed(target_actor, algorithm.target_actors[0], algorithm.actors[0].body, TAU)
    assert_followed(target_critic, algorithm.target_critic, algorithm.critic, TAU)


@pytest.mark.parametrize("double", [False, True])
def test_dqn_update(double):
    algorithm, batch = replaying("dqn", BRANCHES, double=double, lr=CRITIC_LR, tau=TAU)
    network, target = deepcopy((algorithm.actors[0].body, algorithm.target))
    (now,), (then,) = batch.now.roles, batch.then.roles
    metrics = run_update(algorithm, batch)

    choice = best((network if double else target)(then["vector"]), then["allowed"])
    y = batch.reward + batch.discount * (target(then["vector"]) * choice).sum(-1)
    loss = ((network(now["vector"]) * taken(now)).sum(-1) - y).square().mean()
    assert_reports(metrics, "Value", loss)
    assert_descended(network, algorithm.actors[0].body, loss, CRITIC_LR)
    assert_followed(target, algorithm.target, algorithm.actors[0].body, TAU)


def test_dqn_copies_its_target_once_in_each_period():
    env = Drift(BRANCHES)
    algorithm, batch = prepared(env, make(env, None, more={"agent.algo": "dqn"} | dotted(PLAIN, target_period=3)))
    for number in range(1, 5):
        target = deepcopy(algorithm.target)
        run_update(algorithm, batch, number)
        assert_followed(target, algorithm.target, algorithm.actors[0].body, tau=float(number == 3))


def dotted(settings, **more):
    return {f"agent.{key}": value for key, value in (settings | more).items()}


def soft_policy(actor, role):
    """A squashed sample and its log density, and the distribution of each branch."""
    mean, spread, logits = actor(role["vector"]).split([2, 2, 7], -1)
    normal = Normal(mean, (3 * (spread + 0.5).tanh() - 2).exp())
    raw = mean + normal.scale * NORMAL
    log_density = (normal.log_prob(raw) + 2 * raw.cosh().log()).sum(-1)  # tanh's slope is 1 / cosh²
    return raw.tanh(), log_density, [Categorical(logits=branch) for branch in branches(logits, role["allowed"])]


def soft_q(critic, role, action, choices):
    outputs = critic(torch.cat([role["vector"], action], -1))
    return outputs[..., 0] + (outputs[..., 1:] * choices).sum(-1)


def soft_value(actor, critic, role, alphas):
    """The lower twin is taken after the expectation over joint choices, and not for each choice."""
    action, log_density, (first, second) = soft_policy(actor, role)
    expected = sum(
        first.probs[..., a] * second.probs[..., b] * soft_q(critic, role, action, one_hots(torch.tensor([a, b])))
        for a, b in product(*map(range, SIZES))
    )
    assert len(expected) == 2
    return expected.min(0).values - alphas[0] * log_density + alphas[1] * (first.entropy() + second.entropy())


@pytest.mark.usefixtures("fixed_noise")
def test_sac_update():
    algorithm, batch = replaying("sac", HYBRID, **RATES, tau=TAU)
    alphas = torch.tensor([0.2, 0.5])
    algorithm.temperatures[0].data.copy_(alphas.log())
    actor, critic, target_critic = deepcopy((algorithm.actors[0].body, algorithm.critic, algorithm.target_critic))
    (now,), (then,) = batch.now.roles, batch.then.roles
    metrics = run_update(algorithm, batch)

    y = batch.reward + batch.discount * soft_value(actor, target_critic, then, alphas).detach()
    critic_loss = sum((twin - y).square().mean() for twin in soft_q(critic, now, now["continuous"], taken(now)))
    assert_reports(metrics, "Value", critic_loss)
    assert_descended(critic, algorithm.critic, critic_loss, CRITIC_LR)

    actor_loss = -soft_value(actor, algorithm.critic, now, alphas).mean()
    assert_reports(metrics, "Policy", actor_loss)
    assert_descended(actor, algorithm.actors[0].body, actor_loss, ACTOR_LR)
    assert_followed(target_critic, algorithm.target_critic, algorithm.critic, TAU)


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize("signs", [(1.0, -1.0), (-1.0, 1.0)])
def test_sac_raises_each_temperature_just_when_its_entropy_is_below_the_target(signs):
    def built(**targets):
        algorithm, batch = replaying("sac", HYBRID, temperature_lr=0.01, **targets)
        for weight in algorithm.actors[0].body.parameters():
            weight.data *= 0.5  # or the entropy would lie outside the range of targets
        return algorithm, batch

    algorithm, batch = built()
    (now,) = batch.now.roles
    _, log_density, choices = soft_policy(algorithm.actors[0].body, now)
    most = sum(mask.sum(-1).log().mean() for mask in now["allowed"].split(SIZES, -1))
    algorithm, batch = built(
        continuous_entropy=-log_density.mean().item() / 2 + 0.01 * signs[0],
        discrete_entropy=(sum(choice.entropy().mean() for choice in choices) / most).item() + 0.01 * signs[1],
    )
    before = flat(algorithm.temperatures)
    run_update(algorithm, batch)
    assert_close(flat(algorithm.temperatures) - before, 0.01 * torch.tensor(signs))


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize("soft", [True, False])
def test_masac_update(soft):
    algorithm, batch = replaying("masac", HYBRID, 2, **RATES, tau=TAU, critic_input="central", entropy_in_values=soft)
    alphas = torch.tensor([0.2, 0.5])
    algorithm.temperatures[0].data.copy_(alphas.log())
    actor, critic, target_critic = deepcopy((algorithm.actors[0].body, algorithm.critic, algorithm.target_critic))
    (now,), (then,) = batch.now.roles, batch.then.roles
    for timestep in (batch.now, batch.then):
        timestep.present[1, :4] = timestep.acted[1, :4] = 0  # dead, but still earning the group's reward
        timestep.acted[0, 4:8] = 0  # holding an earlier action
    batch.now.valued[1, :2] = 0  # an empty slot
    metrics = run_update(algorithm, batch)

    def q(network, timestep, action, choices, mate):
        """`mate` is each member's action as its teammate sees it."""
        seen = timestep.roles[0]["vector"]
        own = torch.cat([seen, action, torch.zeros_like(choices)], -1)
        outputs = network(pair_view(own, torch.cat([seen, mate], -1), timestep.present))
        return outputs[..., 0] + (outputs[..., 1:] * choices).sum(-1) * timestep.present

    def policy(role):
        action, log_density, choices = soft_policy(actor, role)
        bonus = -alphas[0] * log_density + alphas[1] * sum(choice.entropy() for choice in choices)
        return action, torch.cat([choice.probs for choice in choices], -1), bonus

    action, chances, bonus = policy(then)
    acts = batch.then.acted[..., None] > 0
    action, chances = action.where(acts, then["continuous"]), chances.where(acts, taken(then))
    drawn = torch.cat([action, best(chances.log() - (-UNIFORM.log()).log(), chances > 0)], -1)
    next_value = q(target_critic, batch.then, action, chances, drawn).min(0).values + soft * bonus * batch.then.acted
    y = batch.reward + batch.discount * next_value.detach()
    stored = torch.cat([now["continuous"], taken(now)], -1)
    twins = q(critic, batch.now, now["continuous"], taken(now), stored)
    critic_loss = sum((twin - y).square()[batch.now.valued > 0].mean() for twin in twins)
    assert_reports(metrics, "Value", critic_loss)
    assert_descended(critic, algorithm.critic, critic_loss, CRITIC_LR)

    action, chances, bonus = policy(now)
    actor_loss = -(q(algorithm.critic, batch.now, action, chances, stored).min(0).values + bonus)[
        batch.now.acted > 0
    ].mean()
    assert_reports(metrics, "Policy", actor_loss)
    assert_descended(actor, algorithm.actors[0].body, actor_loss, ACTOR_LR)


@pytest.mark.parametrize("algo", ["maddpg", "masac"])
def test_attention_learns_with_the_critic_and_has_a_target_of_its_own(algo, monkeypatch):
    algorithm, batch = replaying(algo, HYBRID, 2, **RATES, tau=TAU)
    view, target_view, shown = *deepcopy((algorithm.critic_input, algorithm.target_critic_input)), []
    forward = algorithm.target_critic_input.network.forward
    monkeypatch.setattr(
        algorithm.target_critic_input.network, "forward", lambda *given: shown.append(given[2]) or forward(*given)
    )
    run_update(algorithm, batch)
    assert [timestep is batch.then for timestep in shown] == [True]
    assert (flat(algorithm.critic_input.parameters()) - flat(view.parameters())).abs().max().item() == pytest.approx(
        CRITIC_LR, 0.01
    )
    assert_followed(target_view, algorithm.target_critic_input, algorithm.critic_input, TAU)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(("algo", "members"), [("ppo", 1), ("mappo", 2), ("poca", 2)], ids=["ppo", "mappo", "poca"])
def test_proximal_update_from_a_rollout_with_ends_and_time_limits(algo, members, scaled):
    steps, env = 10, Drift(HYBRID, members)
    size = steps * 2 * members
    chosen = {"rollout_size": size, "batch_size": size, "epochs": 1, "gae_lambda": 0.8, "clip": 0.2}
    chosen |= {"critic_input": "central"} if members > 1 else {}
    agent = make(env, algo, **PLAIN | {"normalize_rewards": scaled}, **RATES, **chosen, entropy_bonus=0.1)
    algorithm = agent.trainers[0].algorithm
    shake(algorithm)
    decisions, actions = zip(*fill(env, agent, steps), strict=True)
    reached, ended = zip(*env.outcomes[:steps], strict=True)
    old_actor = deepcopy(algorithm.actors[0])
    shake(algorithm.actors[0], 0.05)  # as after earlier epochs, so that ratios leave the clip on both sides
    actor, critic = deepcopy((algorithm.actors[0], algorithm.critic))
    baseline = deepcopy(getattr(algorithm, "baseline", None))
    centre, deviation = (2.0, 3.0) if scaled else (0.0, 1.0)
    if scaled:
        algorithm.value_scale.update(torch.tensor([centre - deviation, centre + deviation]))
    metrics = agent.update()["Drift"]

    def table(by_time):
        """(members, time, arenas, ...)"""
        return torch.from_numpy(np.stack(list(by_time))).unflatten(1, (2, members)).movedim(2, 0)

    def value(states):
        rows = states.flatten(1, 2)
        view = pair_view(rows, rows, torch.ones(rows.shape[:2])) if members > 1 else rows
        return critic(view).view(states.shape[:-1])

    states, ends = table(own.observations[0] for own in decisions), table(ended)
    values, next_values = (
        centre + deviation * value(some).detach() for some in (states, table(own.observations[0] for own in reached))
    )
    terminal = ends & torch.tensor([True, False])  # a time limit keeps its future's value
    rewards = table(own.rewards for own in reached)
    deltas = (rewards.sum(0) if algo == "poca" else rewards) + GAMMA * next_values * ~terminal - values
    advantages = deltas.clone()
    for later, time in pairwise(reversed(range(steps))):
        advantages[:, time] += GAMMA * 0.8 * advantages[:, later] * ~ends[:, time]

    returns = values + advantages
    if algo == "poca":
        choices = one_hots(table(own.discrete for own in actions).unbind(-1))
        whole = torch.cat([states, table(own.continuous for own in actions), choices], -1).flatten(1, 2)
        views = pair_view(whole * (torch.arange(12) < 3), whole, torch.ones(whole.shape[:2]))  # no action of its own
        baselines = baseline(views).view(returns.shape)
        advantages = returns - (centre + deviation * baselines.detach())
    if scaled:  # the moments of the earlier returns and of these, with the earlier ones a little forgotten
        share = 1 / (1 + algorithm.value_scale.kept)
        mean = (1 - share) * centre + share * returns.mean()
        square = (1 - share) * (centre**2 + deviation**2) + share * returns.square().mean()
        returns = (returns - mean) / (square - mean**2).sqrt()
    critic_loss = (value(states) - returns).square().mean()
    assert_reports(metrics, "Value", critic_loss)
    assert_descended(critic, algorithm.critic, critic_loss, CRITIC_LR)
    if algo == "poca":
        assert_reports(metrics, "Baseline", (baselines - returns).square().mean())
        assert_descended(baseline, algorithm.baseline, (baselines - returns).square().mean(), CRITIC_LR)

    def score(policy):
        mean, logits = policy.body(states).split([2, 7], -1)
        normal = Normal(mean, policy.head.log_deviation.exp())
        log_p = normal.log_prob(table(own.notes["unclipped"] for own in actions)).sum(-1)
        entropy, choices = normal.entropy().sum(-1), table(own.discrete for own in actions).unbind(-1)
        for branch, choice in zip(branches(logits, table(own.allowed for own in decisions)), choices, strict=True):
            distribution = Categorical(logits=branch)
            log_p, entropy = log_p + distribution.log_prob(choice), entropy + distribution.entropy()
        return log_p, entropy

    log_p, entropy = score(actor)
    ratio = (log_p - score(old_actor)[0].detach()).exp()
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    assert ((ratio > 1.2) & (advantages > 0)).any() and ((ratio < 0.8) & (advantages < 0)).any()
    actor_loss = -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean() - 0.1 * entropy.mean()
    assert_reports(metrics, "Policy", actor_loss)
    assert_descended(actor, algorithm.actors[0], actor_loss, ACTOR_LR)


@pytest.mark.parametrize("double", [False, True])
def test_inverse_q_update(double):
    """With the departures from Kalweit et al. that docs/demonstrations.md lists."""
    chosen = {"algo": "inverse-q", "layers": [16], "lr": CRITIC_LR, "tau": TAU, "least_log_probability": -1.5}
    more = dotted(chosen, double=double, normalize=False, lr_schedule="constant")
    algorithm = make(Drift(BRANCHES), None, more=more).trainers[0].algorithm
    shake(algorithm)
    _, batch = replaying("dqn", BRANCHES)  # its own buffer holds only demonstrations
    permitted = torch.from_numpy(masks(BRANCHES, 24, np.random.default_rng(1)))
    batch.then.roles[0]["permitted"] = (batch.then.roles[0]["allowed"] & permitted).float()
    after = algorithm.classifier, algorithm.reward, algorithm.expert_plan, algorithm.constrained_plan
    classifier, reward_network, *plans = deepcopy(after)
    (now,), (then,) = batch.now.roles, batch.then.roles
    state, allowed, shown = now["vector"], now["allowed"], taken(now) > 0
    metrics = run_update(algorithm, batch)

    def policies(scores):
        return [Categorical(logits=branch) for branch in branches(scores, allowed)]

    log_p = torch.cat([policy.logits for policy in policies(classifier(state))], -1)
    classifier_loss = -log_p[shown].sum() / state.shape[1]
    assert_reports(metrics, "Classifier", classifier_loss)
    assert_descended(classifier, algorithm.classifier, classifier_loss, CRITIC_LR)

    # r(a) = eta(a) + the mean of r(b) - eta(b) over the other choices, which is solved by eta less any constant.
    assert (log_p[allowed] < -1.5).any()
    eta = (log_p.detach().clamp(min=-1.5) - plans[0].target_shifted(state)).masked_fill(~allowed, torch.nan)
    reward = torch.cat([part - part.nanmean(-1, keepdim=True) for part in eta.split(SIZES, -1)], -1).nan_to_num()
    reward_loss = (reward_network(state) - reward)[allowed].square().mean()
    assert_reports(metrics, "Reward", reward_loss)
    assert_descended(reward_network, algorithm.reward, reward_loss, CRITIC_LR)

    shifted_loss = q_loss = 0
    for plan, mask in zip(plans, (then["allowed"], then["permitted"] > 0), strict=True):
        choice = best((plan.q if double else plan.target_q)(then["vector"]), mask) > 0
        future = batch.discount.view(-1, 1) * plan.target_q(then["vector"])[choice].view(-1, 2)
        shifted_loss += (plan.shifted(state)[shown] - future.flatten()).square().mean()
        q, wanted = plan.q(state), reward + plan.target_shifted(state).masked_scatter(shown, future)
        q_loss += (q - wanted)[allowed].square().mean()
        q_loss += 20 * sum(map(kl_divergence, policies(wanted), policies(q))).mean()
    assert_reports(metrics, "Shifted Value", shifted_loss)
    assert_reports(metrics, "Value", q_loss)
    for old, new in zip(plans, after[2:], strict=True):
        assert_descended(old.shifted, new.shifted, shifted_loss, CRITIC_LR)
        assert_descended(old.q, new.q, q_loss, CRITIC_LR)
        assert_followed(old.target_shifted, new.target_shifted, new.shifted, TAU)
        assert_followed(old.target_q, new.target_q, new.q, TAU)
