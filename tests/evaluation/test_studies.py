"""Studies and GIFs of a scripted game, in which all that they should find is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import unity_rl
from unity_rl.adapters.base import Env
from unity_rl.evaluation.gifs import record_gif
from unity_rl.evaluation.replays import arena_mates
from unity_rl.evaluation.roster import Roster
from unity_rl.evaluation.scoring import Horizons, ScoringPlan
from unity_rl.evaluation.studies import footage
from unity_rl.evaluation.studies.making import make_study
from unity_rl.evaluation.studies.reliance import observations_of
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.gif import GifFile, Reel
from unity_rl.settings.config import Config
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, NamedColumns, Records, Step

SENSOR = SensorSpec("Vector", (3,), value_names=("clock", "aim.x", "aim.y"))
RUNNER = BrainSpec("Runner?team=0", (SENSOR,), ActionSpec(1, names=("pace",)), decision_seconds=0.1)


class Track(Env):
    """One runner earns 1 a decision. It crashes after 4, finishes after 6, and runs out of time after 8, in turn."""

    def __init__(self):
        self.brains = {RUNNER.name: RUNNER}
        self.clock = self.round = 0

    def records(self, count, **parts):
        records = Records.of(RUNNER, [0] * count, [[[self.clock, self.round, 5]] * count], rewards=sum(parts.values()))
        poses = np.array([[self.clock, 0, self.round % 3, 1, 0, 0]] * count, np.float32).reshape(count, 6)
        return replace(records, reward_parts=NamedColumns.of([parts] * count), poses=poses)

    def reset(self):
        return Step({RUNNER.name: BrainStep(self.records(0), self.records(1))}, restarted=(0,))

    def receive(self):
        self.clock += 1
        length, parts = [(4, {"crash": -10}), (6, {"finish": 10}), (8, {})][self.round % 3]
        if self.clock < length:
            return Step({RUNNER.name: BrainStep(self.records(0), self.records(1, speed=1))})
        ending = replace(self.records(1, speed=1, **parts), truncated=np.array([not parts]))
        self.clock, self.round = 0, self.round + 1
        return Step({RUNNER.name: BrainStep(ending, self.records(1))})

    send = close = set_parameters = lambda *_: None


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its action is a tenth of the clock."""
    layer = torch.nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[0.1, 0, 0]]), torch.zeros(1)
    path = tmp_path_factory.mktemp("model") / "Runner.onnx"
    unity_rl.export_actor(torch.nn.Sequential(layer), path, 3)
    return path.read_bytes()


def study_of(model, episodes):
    scene = tracked(Track())
    policy = Policy(scene.brains, {"Runner": [Model(model)]})
    taken = footage.Footage(scene.roster, scene.brains, policy)
    taken.note_finish = lambda: None
    scene.begin_scoring(policy, ScoringPlan(episodes, Horizons(100))).witness = taken
    scene.finish_scoring()
    return make_study(taken, 0, {"Runner": [model]}, Config()).brains[RUNNER.name]


def test_endings_are_named_by_what_comes_only_with_them(model):
    endings = {
        ending.label: (ending.episodes, ending.mean_return, ending.is_failure, ending.places[0])
        for ending in study_of(model, 7).endings
    }
    assert endings == {
        "crash": (3, -6, True, (4, 0)),
        "finish": (2, 16, False, (6, 1)),
        "time limit": (2, 8, False, (8, 2)),
    }


def test_the_worst_episode_has_each_decisions_observation_action_reward_and_value(model):
    story = study_of(model, 6).worst[0]
    curves = {
        curve.label: curve.values for curve in (*story.observations, *story.actions, *story.rewards, *story.values)
    }
    assert (story.total, story.length, story.ending) == (-6, 4, "crash")
    assert curves["clock"] == [0, 1, 2, 3] and curves["pace"] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert curves["return"] == [1, 2, 3, -6] and curves["crash"] == [0, 0, 0, -10]
    assert curves["what followed"][-2:] == pytest.approx([1 - 0.99 * 9, -9])
    assert len(curves["after similar moments"]) == 4
    assert [pose[0] for pose in story.replay.routes[0].poses] == [0, 1, 2, 3, 4]


def test_a_policy_relies_only_on_what_it_reads(model):
    (first, change), second = study_of(model, 6).reliance
    assert first == "clock" and 0.05 < change < 0.2 and second == ("aim", 0)


def test_a_full_tape_leaves_out_the_later_episodes(model, monkeypatch):
    monkeypatch.setattr(footage, "MOST_BYTES", 15_000)
    assert [ending.label for ending in study_of(model, 9).endings] == ["crash", "finish"]


def test_values_that_belong_together_are_tried_together():
    names = ("a.x", "a.y", "a.x #2", "kind[0]", "kind[1]", "")
    older = tuple(name and f"{name} (1 earlier)" for name in names)
    stack = SensorSpec("StackingSensor_size2_Vector", (12,), value_names=older + names)
    spec = BrainSpec("B", (stack, SensorSpec("Eye", (3, 8, 8)), SensorSpec("Rays", (64,))), ActionSpec(1))
    found = {observation.label: observation.columns for observation in observations_of(spec)}
    assert list(found.items())[:6] == [
        ("a", [0, 1, 6, 7]),
        ("a #2", [2, 8]),
        ("kind", [3, 4, 9, 10]),
        ("Vector 5", [5, 11]),
        ("Eye", None),
        ("Rays 0 to Rays 1", [0, 1]),
    ]


@pytest.mark.parametrize(
    ("groups", "arenas", "mates"),
    [
        ({"A?team=0": [0, 0, 0]}, None, [0]),
        ({"A?team=0": [0, 0, 0, 0]}, 2, [0, 1]),
        ({"A?team=0": [1, 2, 1, 2]}, None, [0, 2]),
        ({"A?team=0": [0, 0], "B?team=1": [0, 0, 0, 0]}, None, [0, 2, 3]),
        ({"A?team=0": [1, 1, 3, 3], "A?team=1": [2, 2, 4, 4]}, None, [0, 1, 4, 5]),
    ],
)
def test_who_shares_the_first_agents_arena(groups, arenas, mates):
    brains = {name: BrainSpec(name, (), ActionSpec(1)) for name in groups}
    ids = iter(range(9))
    decisions = {name: Records.of(brains[name], [next(ids) for _ in of], [], groups=of) for name, of in groups.items()}
    roster = Roster()
    roster.update(Step({name: BrainStep(Records.empty(brains[name]), decisions[name]) for name in groups}))
    first = roster.seats["A?team=0"][0]
    assert sorted(seat.agent for seat in arena_mates(roster, brains, first, arenas)) == mates
    with pytest.raises(unity_rl.BadInputError, match="cannot be split evenly among 5 arenas"):
        arena_mates(roster, brains, first, 5)


def milliseconds(gif):
    return [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open(gif))]


@pytest.mark.parametrize(("fps", "speed", "durations"), [(None, 1, [100] * 4), (25, None, [40] * 4)])
def test_the_worst_episode_is_filmed_from_above_at_the_games_speed(model, tmp_path, fps, speed, durations):
    scene = tracked(Track())
    policy = Policy(scene.brains, {"Runner": [Model(model)]})
    config = Config().replace(gif={"fps": fps})
    recording = record_gif(scene, policy, config, tmp_path / "worst.gif", 100, episodes=3, worst=True)
    assert (recording.returns, recording.speed, milliseconds(recording.path)) == ([-6], speed, durations)
    places = []
    for frame in ImageSequence.Iterator(Image.open(recording.path)):
        arena = np.asarray(frame.convert("RGB"), int)[42:342, :314]
        places.append(np.nonzero(np.abs(arena - (0x25, 0x63, 0xEB)).sum(2) < 20)[1].mean())
    assert np.diff(places) == pytest.approx([300 * 0.86 / 4] * 3, abs=2)


@pytest.mark.parametrize(
    ("decision_seconds", "max_frames", "speed"), [(0.008, 500, 1), (1 / 30, 500, 1), (0.02, 30, 1), (0.1, 25, 2)]
)
def test_thinning_keeps_the_games_speed_unless_that_makes_a_slide_show(tmp_path, decision_seconds, max_frames, speed):
    reel = Reel(max_frames)
    for decision in range(100):
        reel.add(lambda decision=decision: np.eye(100, dtype=np.uint8)[[decision], :, None].repeat(3, 2) * 255)
    file = GifFile(max_frames, decision_seconds=decision_seconds)
    file.add(reel)
    (tmp_path / "a.gif").write_bytes(bytes(file))
    durations = milliseconds(tmp_path / "a.gif")
    assert file.speed == speed and min(durations) >= 20
    assert sum(durations) == pytest.approx(100_000 * decision_seconds / speed, abs=20)


@pytest.mark.parametrize("other", [{"above": 1}, {"demo": "a.demo"}])
def test_worst_takes_no_other_way_to_choose(other):
    with pytest.raises(unity_rl.BadInputError, match="--worst films one episode"):
        unity_rl.record("run", worst=True, **other)
