"""Each algorithm learns, through the same calls as a user's own loop."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.toy_envs import BRANCHES, CONTINUOUS, HYBRID, Cues, Vault, make, play, settings_of, train
from unity_rl.algorithms import losses
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.errors import BadInputError
from unity_rl.networks.encoders import BufferEncoder
from unity_rl.networks.pixels import random_shift
from unity_rl.spec import SensorSpec

KINDS = {"continuous": CONTINUOUS, "branches": BRANCHES, "hybrid": HYBRID}
CAMERA, BUFFER = SensorSpec("camera", (3, 8, 8), pixels=True), SensorSpec("buffer", (4, 3))
CASES = [(algo, kind) for algo in ("ddpg", "td3", "sac", "ppo") for kind in KINDS] + [("dqn", "branches")]


@pytest.mark.parametrize(("algo", "kind"), CASES)
def test_a_delayed_reward_is_learnt_and_no_mask_is_violated(algo, kind):
    env = Cues({"A": (KINDS[kind], 1)}, arenas=16, delayed=True)  # it checks the masks, in training and in play
    assert play(env, train(env, make(env, algo, steps=6000))) > 0.7


@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("algo", ["ddpg", "dqn", "sac"])
def test_targets_leave_out_masked_actions(algo, locked):
    env = Vault(locked)
    policy = train(env, make(env, algo, steps=3000)).policy()
    in_hall = policy.act(env.reset())["Vault"].discrete[0, 0]
    assert in_hall == int(locked)  # a target that ignored the mask would value the locked vault at 1


def test_dqn_copies_its_target_network_periodically():
    env = Cues({"A": (BRANCHES, 1)})
    settings = settings_of("dqn", target_period=3, warmup_steps=32, update_every=8, double=False)
    del settings["agent.tau"]
    agent = make(env, None, more=settings)
    algorithm, copied = agent.trainers[0].algorithm, {}
    train(env, agent, 32)
    for _ in range(6):
        train(env, agent, agent.steps + 8)
        copied[algorithm.updates] = all(
            map(torch.equal, algorithm.target.parameters(), algorithm.actors[0].body.parameters())
        )
    assert copied == {update: update % 3 == 0 for update in range(1, 7)}


def test_dqn_refuses_continuous_actions():
    with pytest.raises(BadInputError, match="discrete actions only"):
        make(Cues({"A": (HYBRID, 1)}), "dqn")


@pytest.mark.parametrize(
    ("algo", "changes"), [("td3", {"policy_delay": 1000}), ("dqn", {}), ("sac", {}), ("ppo", {"rollout_size": 64})]
)
def test_encoders_are_trained(algo, changes):
    """With that delay TD3's actor has no update, so the critic's loss alone moves them."""
    env = Cues({"A": (BRANCHES, 1)}, sensors=[CAMERA, BUFFER])
    agent = make(env, algo, random_shift=1, weight_decay=0, **changes)
    weights = {
        name: p for name, p in agent.trainers[0].algorithm.actors[0].encoder.named_parameters() if "weight" in name
    }
    before = {name: weight.clone() for name, weight in weights.items()}
    train(env, agent, 80 if algo == "ppo" else 300)
    assert {name.partition(".")[0] for name in weights} == {"sensor1", "sensor2"}
    assert [name for name, weight in weights.items() if (weight - before[name]).abs().max() < 1e-3] == []


def test_a_random_shift_moves_each_image_by_its_own_offset():
    torch.manual_seed(0)
    image = torch.arange(2 * 5 * 7, dtype=torch.uint8).view(2, 5, 7)
    padded = np.pad(image.numpy(), [(0, 0), (1, 1), (1, 1)], mode="edge")
    crops = {padded[:, top : top + 5, left : left + 7].tobytes() for top, left in np.ndindex(3, 3)}
    assert {shifted.numpy().tobytes() for shifted in random_shift(image.repeat(200, 1, 1, 1), 1)} == crops


def test_images_are_shifted_for_updates_and_not_for_acting():
    env = Cues({"A": (BRANCHES, 1)}, sensors=[CAMERA])
    algorithm = train(env, make(env, "dqn", random_shift=2), 32).trainers[0].algorithm
    timestep = algorithm.experience.batcher.timestep(np.arange(8))
    assert not torch.equal(algorithm.encode(timestep)[0], algorithm.encode(timestep)[0])
    inputs = {name: values[0].numpy() for name, values in timestep.roles[0].items()}
    assert torch.equal(algorithm.actors[0].decide(inputs)[0], algorithm.actors[0].decide(inputs)[0])


def test_attention_ignores_padding_and_order():
    torch.manual_seed(0)
    encoder, entities, vector = BufferEncoder((6, 3), 2), torch.randn(4, 3, 3), torch.randn(4, 2)
    padded = torch.cat([entities, torch.zeros(4, 3, 3)], 1)
    assert_close(encoder(padded[:, [4, 2, 5, 0, 3, 1]], vector), encoder(entities, vector), atol=1e-5, rtol=0)
    assert not torch.allclose(encoder(padded[:, 1:], vector), encoder(padded, vector), atol=1e-3)
    assert encoder(torch.zeros(4, 6, 3), vector).isfinite().all()


@pytest.mark.parametrize(("every", "per_round", "updates"), [(20, 3, 12), (2.5, 1, 32)])
def test_updates_keep_the_set_ratio_after_the_warm_up(every, per_round, updates):
    env = Cues({"A": (CONTINUOUS, 1)})
    agent = make(env, "ddpg", warmup_steps=80, update_every=every, updates_per_round=per_round)
    assert train(env, agent, 80).trainers[0].algorithm.updates == 0
    assert train(env, agent, 160).trainers[0].algorithm.updates == updates


def test_brains_learn_side_by_side_with_different_algorithms():
    env = Cues({"A": (CONTINUOUS, 1), "B": (BRANCHES, 1)}, arenas=16)
    agent = make(env, None, 6000, settings_of("ppo", "brains.A") | settings_of("dqn", "brains.B"))
    assert [trainer.plan.algo for trainer in agent.trainers] == ["ppo", "dqn"]
    assert play(env, train(env, agent)) > 0.7


def test_independent_brains_with_the_same_ids_each_get_a_policy():
    env = Cues({"A": (CONTINUOUS, 1), "B": (CONTINUOUS, 1)})
    env._ids["B"] = env._ids["A"]
    assert make(env, "ddpg").export().keys() == {"A", "B"}


def test_a_late_brain_trains():
    env = Cues({"A": (CONTINUOUS, 1), "B": (HYBRID, 1)}, arenas=16, late=["B"])
    agent = make(env, "ddpg", steps=6000)
    assert agent.export().keys() == {"A"}
    assert play(env, train(env, agent)) > 0.7
    assert env.scores.keys() == {"A", "B"}


SMALL_CAMERA = [SensorSpec("camera", (3, 8, 8), pixels=True)]


def test_dqns_target_stands_still_between_copies_though_it_reads_a_camera(monkeypatch):
    env, targets, td_loss = Cues({"A": (BRANCHES, 1)}, delayed=True, sensors=SMALL_CAMERA), [], losses.td_loss
    agent = make(env, "dqn", target_period=1000, tau=DQNSettings().tau, double=False)
    algorithm = train(env, agent, 64).trainers[0].algorithm
    monkeypatch.setattr(losses, "td_loss", lambda **given: targets.append(given["target"]) or td_loss(**given))
    batch = algorithm.sample()
    algorithm.learner.run_stages.enabled = False
    for algorithm.updates in (0, 1, 999, 1000):
        algorithm.learner.update(batch)
    assert [torch.equal(targets[0], target) for target in targets[1:]] == [True, True, False]


def test_ppos_ratio_starts_at_one_though_images_are_shifted(monkeypatch):
    env, ratios, surrogate = Cues({"A": (HYBRID, 1)}, sensors=SMALL_CAMERA), [], losses.clipped_surrogate
    monkeypatch.setattr(
        losses, "clipped_surrogate", lambda **given: ratios.append(given["log_ratio"]) or surrogate(**given)
    )
    train(env, make(env, "ppo", random_shift=3, normalize=False, capture=False), 300)
    assert ratios[0].abs().max() < 1e-5 < ratios[-1].abs().max()
