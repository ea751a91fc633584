"""Curiosity, RND, GAIL and cloning."""

import math

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unity_rl
from tests.toy_envs import BRANCHES, CONTINUOUS, HYBRID, Cues, make, play, train
from unity_rl.algorithms import losses
from unity_rl.config.listing import list_settings
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.evaluation.demos import record_episodes
from unity_rl.experience.buffer import Column, TrajectoryBuffer
from unity_rl.experience.decisions import Demonstrated, Played
from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.experience.row_writer import RowWriter
from unity_rl.experience.slots import SlotAssignment
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.saver import Saver
from unity_rl.scenes import SCENES
from unity_rl.scenes.player.academy import Academy
from unity_rl.spec import SensorSpec
from unity_rl.steps import Actions, best_allowed
from unity_rl.training.trainer_group import Resumption, TrainerGroup

BRIEF = {"env.in_process": True, "gif.final": False, "eval.max_steps": 20, "eval.every": 10**6}
TINY = {"layers": [8]}


def record_scene(scene, folder, episodes=2):
    """A file for each brain."""
    for cast in SCENES[scene].casts:
        academy, path = Academy(SCENES[scene](2, np.random.default_rng(0))), folder / f"{cast.spec.behavior}.demo"
        record_episodes(academy, academy.reset(), lambda _, a=academy: a.expert_actions(), cast.spec, path, episodes)
    return str(folder)


def record_cues(actions, path, **options):
    env = Cues({"A": (actions, 1)}, **options)

    def act(step):
        seen = step.brains["A"].decisions
        cue = seen.observations[0][:, :1]
        right = [np.arange(size) == (cue > 0) + branch for branch, size in enumerate(actions.branches)]
        choices = best_allowed(actions, np.hstack([cue[:, :0], *right]), seen.allowed)
        return {"A": Actions(0.5 * cue.repeat(actions.continuous, 1), choices)}

    record_episodes(env, env.reset(), act, env.brains["A"], path, 64)
    return str(path)


def every_extra(demos):
    return {"curiosity": TINY, "rnd": TINY, "gail": TINY | {"demos": demos}, "cloning": {"demos": demos}}


def test_the_losses_on_worked_numbers():
    error = losses.action_error(
        continuous=torch.tensor([[0.5, 0.0]]),
        log_probabilities=torch.tensor([[0.25, 0.75]]).log(),
        wanted=torch.tensor([[1.0, 2.0, 1.0, 0.0]]),
    )
    assert error.item() == pytest.approx(4.25 + math.log(4))
    three_to_one = torch.tensor([math.log(3)])
    assert losses.discriminator_loss(policy=-three_to_one, expert=three_to_one) == pytest.approx(-2 * math.log(0.75))


def test_only_decisions_with_an_outcome_are_paid():
    """The slots decide again, hold their action, die, and are empty."""
    buffer = TrajectoryBuffer({"flags": Column((4, 4), bool), "0.vector": Column((4, 1), np.float32)}, 2)
    buffer.columns["flags"][..., :2] = [[(1, 1), (1, 1), (1, 1), (0, 0)], [(1, 1), (1, 0), (0, 0), (0, 0)]]
    buffer.columns["0.vector"][..., 0] = np.arange(8).reshape(2, 4)
    played = Played(buffer, 0, slice(0, 4), np.array([1, 0]), np.array([1, 1]))
    now, then, ended = played.take(slice(None), torch.device("cpu"))
    assert (played.positions.tolist(), played.slots.tolist()) == ([1, 1], [0, 2])
    assert [part.flatten().tolist() for part in (now["vector"], then["vector"], ended)] == [[0, 2], [4, 6], [0, 1]]


def test_demonstrated_runs_stay_within_their_episodes():
    shown, rng = Demonstrated({}, np.array([2, 7]), np.array([True, False])), np.random.default_rng(0)
    assert set(shown.draw(200, rng)) == {0, 1, *range(3, 10)}
    assert shown.take(np.array([0, 1, 9]), torch.device("cpu")).ended.tolist() == [[0, 1, 0]]
    drawn = [shown.draw_runs(4, rng) for _ in range(100)]
    assert {tuple(np.split(rows, np.flatnonzero(begins))[1]) for rows, begins in drawn} == {
        (0, 1),
        (3, 4, 5, 6),
        (7, 8, 9),
    }


FAR_ROOM = [[1, y, 0, 0] for y in (-1, -0.5, 0.5, 1)]


@pytest.mark.parametrize(("algo", "name"), [("ppo", "curiosity"), ("dqn", "rnd")])
def test_an_unfamiliar_outcome_is_paid_most_and_the_pay_is_centred_and_fades(algo, name):
    with unity_rl.open_env("grid-sparse", in_process=True) as env:
        algorithm = train(env, make(env, algo, 10**6, extrinsic_strength=0, **{name: {}}), 1400).trainers[0].algorithm
    rows = np.flatnonzero(algorithm.experience.buffer.next >= 0)[-64:]
    following = algorithm.experience.buffer.next[rows]
    algorithm.experience.peak_progress = 0
    assert (
        abs(algorithm.experience.rewards(rows, following).mean())
        < 0.004
        < 0.012
        < algorithm.experience.rewards(rows, following).std()
        < 0.021
    )
    algorithm.experience.buffer.columns["0.vector"][following[-4:], 0] = FAR_ROOM
    paid = algorithm.experience.rewards(rows, following)
    assert paid.argmax() >= len(rows) - 4
    algorithm.experience.peak_progress = 0.75
    np.testing.assert_allclose(algorithm.experience.rewards(rows, following), paid / 4, rtol=1e-5)


@pytest.mark.parametrize(
    ("algo", "actions", "teacher"),
    [
        ("ppo", HYBRID, "gail"),
        ("dqn", BRANCHES, "gail"),
        ("ppo", HYBRID, "cloning"),
        ("sac", CONTINUOUS, "cloning"),
        ("dqn", BRANCHES, "cloning"),
    ],
)
def test_demonstrations_alone_teach_the_task(algo, actions, teacher, tmp_path):
    own = {"demos": record_cues(actions, tmp_path / "a.demo")}
    own |= {"use_actions": True, "lr": 5e-3, "layers": [32]} if teacher == "gail" else {"steps": 0, "strength": 3}
    env = Cues({"A": (actions, 1)}, arenas=32)
    agent = make(env, algo, 10_000 if teacher == "gail" else 1500, extrinsic_strength=0, **{teacher: own})
    assert play(env, train(env, agent)) > 0.7


def test_gail_pays_an_end_as_a_state_that_lasts(tmp_path):
    env = Cues({"A": (BRANCHES, 1)})
    agent = make(env, "ppo", gail={"demos": record_cues(BRANCHES, tmp_path / "a.demo"), "strength": 2})
    ((_, gail),) = agent.trainers[0].signals.active
    assert gail.reward(torch.ones(2), torch.tensor([0, 1]), 0.9, 0.5).tolist() == pytest.approx([2, 20])


def test_cloning_stops_when_it_has_faded_and_keeps_to_its_samples(tmp_path):
    env, demos = Cues({"A": (BRANCHES, 1)}), record_cues(BRANCHES, tmp_path / "a.demo")
    agent = make(env, "ppo", cloning={"demos": demos, "steps": 600, "batch_size": 10, "samples_per_update": 30})
    (trainer,) = train(env, agent, 1100).trainers
    assert (trainer.algorithm.updates, trainer.state_dict()["cloning.0.optimiser.step0"]) == (4 * 12, 2 * 3)


def test_the_scenes_reward_is_weighted():
    env = Cues({"A": (BRANCHES, 1)})
    algorithm = train(env, make(env, "dqn", extrinsic_strength=0.25), 64).trainers[0].algorithm
    experience = algorithm.experience
    batch = experience.batcher.transitions(experience.draw(64)[0], 1, 0.9, experience.rng, mix=False)
    assert set(batch.reward.flatten().tolist()) == {-0.25, 0, 0.25}
    with pytest.raises(BadInputError, match="nothing to learn from"):
        make(env, "dqn", extrinsic_strength=0)


def test_every_signal_reads_cameras_and_buffers(tmp_path):
    sensors = [SensorSpec("camera", (3, 8, 8), pixels=True), SensorSpec("buffer", (4, 3))]
    env = Cues({"A": (HYBRID, 1)}, sensors=sensors)
    demos = record_cues(HYBRID, tmp_path / "a.demo", sensors=sensors)
    agent = make(env, "td3", warmup_steps=16, batch_size=8, **every_extra(demos))
    signals = agent.trainers[0].signals
    before = {name: weight.clone() for name, weight in signals.named_parameters() if "weight" in name}
    train(env, agent, 48)
    unmoved = {
        name for name, weight in signals.named_parameters() if name in before and torch.equal(weight, before[name])
    }
    assert unmoved == {name for name in before if name.startswith("rnd0.target")}


@pytest.mark.parametrize(
    ("algo", "scene", "settings"),
    [
        ("maddpg", "signal", {"update_every": 100, "warmup_steps": 30, "n_step": 3}),
        ("mappo", "herd", {"rollout_size": 100, "epochs": 1, "actors": "per_agent", "memory": {"size": 8}}),
    ],
)
def test_a_loaded_agent_goes_on_bit_for_bit(algo, scene, settings, tmp_path):
    folder, extras = RunFolder(tmp_path / "run"), every_extra(record_scene(scene, tmp_path))
    with unity_rl.open_env(scene, in_process=True, num_areas=4) as env:
        original = train(env, make(env, algo, **extras, **settings), 250)
        original.checkpoint(Saver(folder, None))
    trainer = original.trainers[0]  # it meets a new player too, whose ids must not get the slots that the old one's had
    trainer.slots, trainer._writer = SlotAssignment(trainer.team), RowWriter(trainer.team, trainer.buffer)
    trainer._group_rewards = GroupRewards()
    saved = {name: tensor.clone() for name, tensor in original.trainers[0].state_dict().items()}

    def go_on(make_agent):
        with unity_rl.open_env(scene, seed=7, in_process=True, num_areas=4) as env:
            return train(env, make_agent(env, env.reset()), 500).trainers[0].state_dict()

    expected = go_on(lambda *_: original)
    resumption = Resumption(checkpoints.Checkpoint(checkpoints.numbered(folder)[0]), load_config())
    actual = go_on(lambda env, first: TrainerGroup(env.brains, original.config, [first], resumption))
    assert [name for name in expected if not torch.equal(expected[name], actual[name])] == []
    steps = [name for name in saved if name.startswith(("signals.", "cloning.")) and name.endswith("step0")]
    assert len(steps) == 4 * len(original.trainers[0].team.roles)
    assert all(expected[name] > saved[name] > 0 for name in steps)


def test_a_run_reports_resumes_and_outlives_its_demonstrations(tmp_path):
    demos = record_scene("hallway", tmp_path)
    extras = every_extra(demos) | {"memory": {"size": 8}, "epochs": 1}
    common = {"run_id": "run", "results_dir": tmp_path, "quiet": True}
    run = unity_rl.train({"agent": extras}, env="hallway", algo="ppo", steps=1200, settings=BRIEF, **common)
    tags = EventAccumulator(str(run.path / "tensorboard" / "Hallway")).Reload().Tags()["scalars"]
    assert {f"Policy/{name} Reward" for name in ("Curiosity", "Rnd", "Gail")} < set(tags)
    assert {f"Losses/{n} Loss" for n in ("Curiosity Forward", "Curiosity Inverse", "RND", "GAIL", "Pretraining")} < set(
        tags
    )

    for key, value in {"memory.size": 16, "rnd.layers": [4], "curiosity": None}.items():
        with pytest.raises(BadInputError, match=f"agent.{key} was"):
            unity_rl.train(resume=True, steps=1300, settings={f"agent.{key}": value}, **common)
    unity_rl.train(resume=True, steps=1300, settings={"agent.gail.strength": 0.5}, **common)
    gail = RunFolder(run.path).config().agent["gail"]
    assert (float(gail["strength"]), gail["demos"], len(gail["layers"])) == (0.5, demos, 1)

    (tmp_path / "Hallway.demo").unlink()
    assert unity_rl.check(unity_rl.export(run, tmp_path / "again")[0]).ok
    with pytest.raises(BadInputError, match=r"no \.demo file"):
        unity_rl.train(resume=True, steps=1400, **common)


def test_demonstrations_that_cannot_serve_are_named(tmp_path, caplog):
    env, demos = Cues({"A": (HYBRID, 1), "B": (BRANCHES, 1)}, grouped=True), tmp_path / "a.demo"
    with pytest.raises(BadInputError, match=r"agent\.gail\.demos"):
        make(env, "mappo", gail={})
    with pytest.raises(BadInputError, match=r"a\.demo has.*but A now has.*Record it again"):
        make(env, "mappo", cloning={"demos": record_cues(BRANCHES, demos)})
    with pytest.raises(BadInputError, match=r"no decision that fits: B has.*under brains"):
        make(env, "ppo", cloning={"demos": record_cues(HYBRID, demos)})
    train(env, make(env, "mappo", gail={"demos": demos}), 300)
    assert "no demonstration of B, so it learns without gail" in caplog.text


def test_nested_settings_are_listed_and_checked():
    assert "agent.curiosity.strength = 0.02" in list_settings("td3") and "agent.clip" not in list_settings("td3")
    with pytest.raises(BadInputError, match=r"agent\.rnd\.strenght'. Did you mean 'strength'"):
        load_config(None, {"agent.rnd.strenght": "0.1"})
    with pytest.raises(BadInputError, match="does not apply to inverse-q"):
        load_config({"agent": {"algo": "inverse-q", "rnd": {}}})
