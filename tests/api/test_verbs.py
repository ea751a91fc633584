import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import unity_rl
from tests.toy_envs import run_evaluation
from unity_rl.adapters.base import Env
from unity_rl.evaluation.gifs import record_gif
from unity_rl.evaluation.sources import config_for
from unity_rl.evaluation.standalone import UNKNOWN_SCENE_HORIZON, horizon_for
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.settings.config import Config, EnvSettings
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step
from unity_rl.training.saving import load_trainers

IN_PROCESS = {"env.in_process": True}
QUICK = {"eval.max_steps": 50, "gif.final": False}


@pytest.fixture(autouse=True)
def in_scratch_folder_on_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, torch's threads spin while they wait for each other
    yield
    torch.set_num_threads(before)


def train(env="ball", settings=None, steps=300, **arguments):
    return unity_rl.train(env=env, steps=steps, settings=IN_PROCESS | QUICK | (settings or {}), **arguments)


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    """Shared, so no test may write to it."""
    settings = {"gif.final": None, "gif.max_frames": 4, "eval.every": 200, "eval.max_steps": 600}
    return train(settings=settings, steps=600, results_dir=tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def signal(tmp_path_factory):
    """Evaluated only at the end, so its best policy is its last."""
    return train("signal", {"eval.every": 1000}, results_dir=tmp_path_factory.mktemp("runs"))


def metrics(run):
    with (run.path / "metrics.csv").open() as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


def contents(paths):
    return [path.read_bytes() for path in paths]


def frames(path):
    with Image.open(path) as gif:
        return gif.n_frames


def test_a_run_leaves_its_folder(ball):
    assert {path.name for path in ball.path.iterdir()} - {".lock", "run.json", "status.json"} == {
        "history",
        *("measures.csv", "report.html", "study.json"),
        *("Ball.onnx", "config.yaml", "metrics.csv", "rewards.png", "episode.gif"),
        *("tensorboard", "logs", "final", "checkpoints"),
    }
    assert (ball.steps, ball.stopped_because, ball.models) == (600, "steps done", [ball.path / "Ball.onnx"])
    assert {path.suffix for path in ball.path.glob("checkpoints/*/*")} == {".safetensors", ".json"}
    assert unity_rl.check(ball.path / "final" / "Ball.onnx", env="ball", settings=IN_PROCESS).ok
    assert frames(ball.path / "episode.gif") > 1
    assert "sac, the default for agents without groups" in (ball.path / "logs" / "trainer.log").read_text()


def test_a_runs_score_is_the_exported_models(ball):
    returns = [float(row["return"]) for row in metrics(ball) if row["kind"] == "eval"]
    assert len(returns) > 1 and min(returns) < max(returns)
    score, again = ball.scores["Ball?team=0"], unity_rl.evaluate(ball, episodes=48, seed=9).brains["Ball?team=0"]
    assert abs(score.mean - again.mean) < 4 * (score.error + again.error)


def test_tensorboard_has_mlagents_learns_tags(ball):
    events = EventAccumulator(str(ball.path / "tensorboard" / "Ball")).Reload()
    assert set(events.Tags()["scalars"]) >= {
        *("Environment/Cumulative Reward", "Environment/Episode Length", "Losses/Policy Loss", "Losses/Value Loss"),
        *("Policy/Learning Rate", "Policy/Extrinsic Value"),
    }
    assert "Environment/Cumulative Reward_hist" in events.Tags()["histograms"]


def test_training_from_config_yaml_repeats_the_run(ball):
    again = unity_rl.train(ball.path / "config.yaml", results_dir="again", settings={"gif.final": False})
    assert metrics(again) == metrics(ball)
    assert contents(again.models) == contents(ball.models)
    assert yaml.safe_load((ball.path / "config.yaml").read_text())["agent"]["warmup_steps"] == 150


def test_brains_with_different_algorithms_repeat_too():
    first = train("signal", {"brains.Speaker.algo": "dqn", "brains.Listener.algo": "sac"})
    again = unity_rl.train(first.path / "config.yaml", run_id="again")
    assert contents(again.models) == contents(first.models)


def test_train_can_be_called_twice_and_leaves_torch_as_it_was():
    torch.set_num_threads(3)
    first, second = (train(steps=24, seed=seed) for seed in (1, 2))
    assert (first.path, second.path) == (Path("models/ball"), Path("models/ball-2"))
    assert contents(first.models) != contents(second.models)
    assert (second.path / "logs" / "trainer.log").read_text().count("Training in") == 1
    assert "ball-2" not in (first.path / "logs" / "trainer.log").read_text()
    assert torch.get_num_threads() == 3


def test_export_writes_the_same_models_again(ball):
    assert contents(unity_rl.export(ball, "best")) == contents(ball.models)
    assert contents(unity_rl.export(ball, "last", final=True)) == contents([ball.path / "final" / "Ball.onnx"])


def test_a_format_2_export_scores_as_the_run_does(ball):
    (older,) = unity_rl.export(ball, "older", format=2)
    assert Model(older).version == 2
    (score,), (wanted,) = (unity_rl.evaluate(source, settings=IN_PROCESS).brains.values() for source in (older, ball))
    assert (score.mean, score.std, score.length) == (wanted.mean, wanted.std, wanted.length)
    assert score.continuous_jitter == pytest.approx(wanted.continuous_jitter, rel=1e-3)


class Staggered(Env):
    """Two agents that earn 1 a decision. Each has its own round of episode lengths, and shows its age on camera."""

    def __init__(self, *lengths):
        sensors = (SensorSpec("RecordingCamera", (3, 4, 4), True, "recording"), SensorSpec("vector", (1,)))
        self.spec, self.lengths = BrainSpec("Staggered", sensors, ActionSpec(1)), lengths
        self.brains = {"Staggered": self.spec}
        model = unity_rl.export_actor(nn.Linear(1, 1), "Staggered.onnx", 1)
        self.policy = Policy(self.brains, {"Staggered": [Model(model)]})

    def records(self, ids):
        pictures = [np.full((3, 4, 4), self.ages[agent] % 16 / 15) for agent in ids]
        return Records.of(self.spec, ids, [pictures, np.zeros(len(ids))], rewards=1)

    def reset(self):
        self.ages, self.episodes = np.zeros((2, 2), int)
        return Step({"Staggered": BrainStep(self.records([]), self.records([0, 1]))}, restarted=(0,))

    def receive(self):
        self.ages += 1
        ended = [a for a, own in enumerate(self.lengths) if self.ages[a] == own[self.episodes[a] % len(own)]]
        self.ages[ended] = 0
        self.episodes[ended] += 1
        return Step({"Staggered": BrainStep(self.records(ended), self.records([0, 1]))})

    send = close = set_parameters = lambda *_: None


def test_evaluation_takes_as_many_episodes_from_each_agent():
    env = Staggered([2], [20])
    evaluation = run_evaluation(env, env.policy, episodes=5, max_steps=10_000)
    score = evaluation.brains["Staggered"]
    assert (score.episodes, score.mean, score.std, score.unfinished, evaluation.steps) == (6, 11, 9, 0, 120)


def test_the_step_cap_counts_an_endless_episode_with_its_return_so_far():
    env = Staggered([2], [10**9])
    evaluation = run_evaluation(env, env.policy, episodes=2, max_steps=40)
    score = evaluation.brains["Staggered"]
    assert (score.episodes, score.mean, score.unfinished, evaluation.steps) == (2, 11, 1, 40)


def test_an_episode_that_outlasts_all_before_it_is_not_left_out():
    env = Staggered([2, 10**9], [2])
    assert run_evaluation(env, env.policy, episodes=4, max_steps=40).brains["Staggered"].unfinished == 1


@pytest.mark.parametrize(("above", "returns"), [(None, [9]), (3, [9, 5])])
def test_a_recording_keeps_the_best_episode_or_those_above_a_score(above, returns):
    env = Staggered([3, 9, 5, 20], [10**9])
    recording = record_gif(tracked(env), env.policy, Config(), Path("out.gif"), 100, episodes=3, above=above)
    assert recording.returns == returns
    assert frames("out.gif") == sum(returns)


def test_record_says_when_no_episode_is_above_the_score(ball):
    with pytest.raises(unity_rl.RunError, match="Lower --above"):
        unity_rl.record(ball, out="none.gif", above=1000)
    assert not Path("none.gif").exists()


def test_record_takes_the_camera_that_is_named():
    run, shapes = train("grid", steps=18), {}
    for sensor in (None, "RecordingCamera", "CameraSensor"):
        with Image.open(unity_rl.record(run, settings={"gif.sensor": sensor}).path) as gif:
            shapes[sensor] = gif.size
    assert shapes[None] == shapes["RecordingCamera"] != shapes["CameraSensor"] == (240, 240)
    with pytest.raises(unity_rl.BadInputError, match="Did you mean 'CameraSensor'"):
        unity_rl.record(run, settings={"gif.sensor": "CameraSenser"})


def test_a_build_without_a_camera_gets_a_chart_and_a_pointer(ball, capsys):
    recording = unity_rl.record(ball, env=unity_rl.player("ball", "My Build"), out="chart.gif")
    assert frames(recording.path) > 1
    assert "docs/recording.md" in capsys.readouterr().err


def test_a_gif_at_every_evaluation():
    run = train(settings={"gif.every_evaluation": True, "gif.max_frames": 2, "eval.every": 60}, steps=120)
    assert sorted(path.name for path in run.path.rglob("*.gif")) == ["000000060.gif", "000000120.gif"]


def test_tensorboard_shows_the_settings_once():
    (folder,) = (train(steps=120, settings={"eval.every": 60}).path / "tensorboard").iterdir()
    (page,) = EventAccumulator(str(folder)).Reload().Tensors("Hyperparameters")
    assert b"\talgo: " in page.tensor_proto.string_val[0]


def test_an_interrupted_gif_costs_no_evaluation(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("unity_rl.training.callbacks.gifs.record_run_gif", interrupt)
    run = train(settings={"gif.every_evaluation": True}, steps=60)
    assert run.stopped_because == "interrupted"
    assert run.scores
    assert ",eval," in (run.path / "metrics.csv").read_text()


@pytest.mark.parametrize("part", ["actors", "critics"])
def test_a_run_starts_from_anothers_networks(signal, part):
    def weights(run):
        algorithm = load_trainers(checkpoints.newest(RunFolder(run.path)))[0].algorithm
        networks = {"actors": algorithm.actors[0].body, "critics": algorithm.critic}
        return {name: nn.utils.parameters_to_vector(network.parameters()) for name, network in networks.items()}

    run = train("signal", {f"agent.init_{part}": signal, "agent.warmup_steps": 1000}, steps=24, seed=2)
    ours, theirs = weights(run), weights(signal)
    assert [name for name in ours if torch.equal(ours[name], theirs[name])] == [part]


def test_critics_that_were_asked_for_alone_must_fit(signal):
    with pytest.raises(unity_rl.BadInputError, match="no critic that fits"):
        train("signal", {"agent.init_critics": signal, "agent.critic_layers": [8]})


def test_a_frozen_brain_is_played_by_its_file_and_not_trained(signal):
    speaker = signal.path / "Speaker.onnx"
    run = train("signal", {"brains.Speaker.frozen": speaker})
    assert [path.name for path in run.path.glob("*.onnx")] == ["Listener.onnx"]
    assert unity_rl.evaluate(run) == unity_rl.evaluate([speaker, *run.models], env="signal", settings=IN_PROCESS)
    assert len(unity_rl.evaluate(run).brains) == 2


def test_files_find_their_brains_by_name_or_else_by_fit(signal, capsys):
    def play(*files):
        return unity_rl.evaluate(files, env="signal", settings=IN_PROCESS)

    for name, behavior in (("a", "Speaker"), ("b", "Listener"), ("c", "Listener")):
        shutil.copy(signal.path / f"{behavior}.onnx", f"{name}.onnx")
    assert play("a.onnx", "b.onnx") == play("a.onnx", "b.onnx", signal.path / "Listener.onnx") == play(*signal.models)
    assert list(play("b.onnx").brains) == ["Listener?team=0"]
    assert "No model is named after Speaker" in capsys.readouterr().err
    with pytest.raises(unity_rl.BadInputError, match="Several of the models fit Listener"):
        play("b.onnx", "c.onnx")
    with pytest.raises(unity_rl.BadInputError, match="does not fit Ball"):
        unity_rl.evaluate("a.onnx", settings=IN_PROCESS)


def test_per_agent_actors_each_play_their_own_slot():
    run = train("spread", {"agent.actors": "per_agent", "env.num_areas": 2})
    assert [path.name for path in run.models] == [f"Spread-{slot}.onnx" for slot in range(3)]
    settings = IN_PROCESS | {"env.num_areas": 2}
    assert unity_rl.evaluate(run) == unity_rl.evaluate(run.models[::-1], env="spread", settings=settings)
    with unity_rl.open_env("spread", in_process=True, num_areas=2) as env:
        step = env.reset()
        ((brain, actions),) = unity_rl.load_policy(run, env).act(step).items()
    records = step.brains[brain].decisions
    slots = [
        sorted(records.ids[records.groups == g]).index(a) for a, g in zip(records.ids, records.groups, strict=True)
    ]
    by_slot = np.array(
        [Model(p).act(env.brains[brain], records.observations, records.allowed)[0].continuous for p in run.models]
    )
    np.testing.assert_allclose(actions.continuous, by_slot[slots, range(6)], atol=1e-5)
    assert not np.allclose(by_slot[0], by_slot[1], atol=1e-2)


def test_a_legacy_build_trains_and_its_export_says_what_loads_it(capsys):
    settings = {"env.args": ["--legacy", "API-4"], "eval.max_steps": 50}
    run = unity_rl.train(env="tennis", steps=60, settings=settings)
    assert frames(run.path / "episode.gif") > 1
    assert "legacy build" in capsys.readouterr().err
    (path,) = unity_rl.export(run, format=2)
    assert "legacy build" in capsys.readouterr().err
    assert path.parent == run.path / "format-2"
    assert Model(path).inputs == {"vector_observation": (24,)}


def test_a_gymnasium_environment_trains_and_is_recorded(monkeypatch):
    pytest.importorskip("gymnasium")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run = unity_rl.train(env="gym:CartPole-v1", algo="dqn", steps=60, settings={"eval.max_steps": 50})
    assert frames(run.path / "episode.gif") > 1
    (score,) = unity_rl.evaluate(run, episodes=2).brains.values()
    assert score.episodes == 2
    assert score.mean == score.length >= 8


def test_a_loop_of_ones_own():
    with unity_rl.open_env("ball", in_process=True) as env:
        agent = unity_rl.make_agent(env, "td3", steps=300, settings={"agent.batch_size": 8})
        untrained, step, losses = contents(unity_rl.export(agent, "before")), env.reset(), {}
        while agent.steps < 120:
            actions = agent.act(step)
            agent.observe(step, actions)
            losses |= agent.update()
            step = env.step(actions)
        paths = unity_rl.export(agent, "after")
        played, own = (p.act(step)["Ball?team=0"] for p in (unity_rl.load_policy(paths, env), agent.policy()))
    assert "Losses/Value Loss" in losses["Ball"]
    assert contents(paths) != untrained
    assert played.continuous.any()
    np.testing.assert_array_equal(played.continuous, own.continuous)


def test_every_public_name_resolves():
    assert [name for name in unity_rl.__all__ if not callable(getattr(unity_rl, name))] == []
    assert not hasattr(unity_rl, "trian")


def test_a_file_in_a_run_plays_in_that_runs_scene_unless_another_is_named(signal):
    assert unity_rl.evaluate(signal.models, episodes=1).brains.keys() == signal.scores.keys()
    with pytest.raises(unity_rl.BadInputError, match="Ball"):
        unity_rl.evaluate(signal.models, env="ball", settings={"env.in_process": True})


@pytest.mark.parametrize("naming", [{"env": "ball"}, {"settings": {"env.path": "ball"}}])
def test_another_scene_gets_none_of_the_runs_settings_however_it_is_named(signal, naming):
    config = config_for(signal.path, naming.get("env"), None, naming.get("settings"))
    assert config.env == EnvSettings(path="ball")
    assert horizon_for(signal.path, config.env) == UNKNOWN_SCENE_HORIZON
    own_scene = config_for(signal.path, None, None, None).env
    assert own_scene.in_process and horizon_for(signal.path, own_scene) < UNKNOWN_SCENE_HORIZON


def test_a_ladder_of_a_runs_files_plays_in_that_runs_scene(ball):
    (file,) = RunFolder(ball.path).models()["Ball"]
    (rung,) = unity_rl.ladder(file, episodes=2).rungs
    assert rung.name == str(file) and rung.strength > 0
