"""The doctor reads all of its evidence, and says no more than that evidence shows."""

import numpy as np
import pytest

import unity_rl
from tests import csharp
from tests.broken_scenes import PPO, broken
from unity_rl.adapters.unity.demos import encode_record, write_demo
from unity_rl.diagnosis.evidence import Evidence
from unity_rl.diagnosis.findings import Circumstances, Diagnosis
from unity_rl.diagnosis.scene import examine_scene
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.scenes import SCENES
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions, BrainStep, Records, Step

IN_PROCESS = {"env.in_process": True}


class Seeker:
    """One agent moves along a line. It wins beyond 1, and otherwise stops after ten steps."""

    width, actions = 1, 1

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.spec = BrainSpec("Seeker?team=0", (SensorSpec("Vector", (self.width,)),), ActionSpec(self.actions))
        self.position, self.steps = 0.0, 0

    def observe(self):
        return [self.position]

    def rewards(self, action, won):
        """Return what is paid for this step, and what is paid just after the episode's end."""
        return float(won) - 0.01, 0.0

    def record(self, reward):
        return Records.of(self.spec, [0], [[self.observe()]], rewards=reward, truncated=self.steps == 10)

    def play(self, decisions):
        """Yield each step of random play, with the action that answers it."""
        nobody = Records.empty(self.spec)
        step = BrainStep(nobody, self.record(0.0))
        for _ in range(decisions):
            actions = Actions.random(self.spec.actions, step.decisions.allowed, self.rng)
            yield step, actions
            self.position, self.steps = self.position + actions.continuous[0, 0], self.steps + 1
            reward, late_reward = self.rewards(actions.continuous[0], self.position > 1)
            step = BrainStep(nobody, self.record(reward))
            if self.position > 1 or self.steps == 10:
                self.position, self.steps = 0.0, 0
                step = BrainStep(step.decisions, self.record(late_reward))


def variant(**changes):
    return type("Variant", (Seeker,), changes)()


def examined(scene, decisions=3000):
    evidence = Evidence(scene.spec)
    tracker = EpisodeTracker()
    for step, actions in scene.play(decisions):
        ended = tracker.update(Step({"Seeker": step}))
        evidence.add(step, actions, {episode.agent: episode.length for episode in ended})
    return Diagnosis.of(examine_scene({"Seeker": evidence}, {"Seeker": Circumstances(True, 0.99)}))


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.mark.parametrize(("cost", "prize"), [(0.01, 1), (0, 1), (0.01, -1)])
def test_a_reward_given_after_the_end_is_the_only_finding(cost, prize):
    (finding,) = examined(variant(rewards=lambda _, action, won: (-cost, prize * float(won)))).findings
    assert finding.kind == "lost_reward" and "after EndEpisode() are lost" in finding.why


def test_the_usual_reward_for_the_ticks_before_a_first_decision_is_no_finding():
    assert examined(variant(rewards=lambda _, action, won: (float(won) - 0.01, -0.008))) == Diagnosis()


def test_a_prize_that_only_rarely_falls_before_a_first_decision_is_no_finding():
    scene = variant(rewards=lambda self, action, won: (float(won), float(self.rng.random() < 0.02)))
    assert examined(scene).findings == []


def test_a_large_loss_of_usual_rewards_is_noted():
    diagnosis = examined(variant(rewards=lambda _, action, won: (action[0], 1.0)))
    assert (diagnosis.findings, kinds(diagnosis.notes)) == ([], ["lost_reward"])


@pytest.mark.parametrize(("late_reward", "share"), [(3.0, 0.6), (0.0, 0.0)])
def test_inspect_reports_what_a_recording_loses(tmp_path, late_reward, share):
    scene = Seeker()

    def record(reward, done=False):
        return encode_record(scene.spec, scene.record(reward), done, Actions.zeros(scene.spec.actions, 1))

    episodes = [[record(0.0), record(-1.0, True)], [record(late_reward), record(1.0, True)]]
    write_demo(tmp_path / "late.demo", scene.spec, episodes, late_reward)
    (summary,) = unity_rl.inspect_demos(tmp_path)
    assert summary.lost_reward_share == pytest.approx(share)
    assert ("60% of the reward arrives with an episode's first decision" in str(summary)) == bool(share)


@pytest.mark.parametrize("index", [0, 100, 199, None])
def test_every_value_of_a_wide_sensor_is_tested(index):
    def observe(self):
        values = self.rng.uniform(-1, 1, self.width)
        if index is not None:
            values[index] = self.position
        return values

    diagnosis = examined(variant(width=200, observe=observe))
    assert kinds(diagnosis.findings + diagnosis.notes) == (["actions_without_effect"] if index is None else [])


@pytest.mark.parametrize(
    ("reward", "found"),
    [
        (lambda action: -0.5 - 0.01 * np.square(action).sum(), ["dying_pays"]),
        (lambda action: 0.5 - 0.2 * np.square(action).sum(), []),  # at rest it earns, though random play never does
        (lambda action: action[1] - 0.5, []),
    ],
)
def test_dying_pays_only_where_the_cost_of_a_step_cannot_be_avoided(reward, found):
    body = variant(actions=20, rewards=lambda _, action, fell: (reward(action) - 0.5 * float(fell), 0.0))
    assert kinds(examined(body).findings) == found


@pytest.mark.parametrize(("force", "found"), [(500, []), (1e6, ["outlier"])])
def test_a_rare_contact_force_is_no_outlier(force, found):
    scene = variant(width=2, observe=lambda self: [self.position, force * float(self.rng.random() < 0.01)])
    assert kinds(examined(scene).findings) == found


@pytest.mark.parametrize("scene", ["ball", "hallway"])
def test_a_short_run_gets_no_verdict(scene, tmp_path, caplog):
    settings = IN_PROCESS | PPO | {"gif.final": False, "eval.max_steps": 24}
    run = unity_rl.train(env=scene, steps=400, results_dir=tmp_path, settings=settings)
    assert run.findings == [] and "The doctor" not in caplog.text
    assert str(unity_rl.doctor(run)).startswith("The doctor has no verdict yet.\nNote: ")


@pytest.mark.parametrize(("arenas", "max_ticks"), [(500, 20), (8, 1000)])
def test_many_decisions_before_any_episode_could_end_are_too_little(monkeypatch, arenas, max_ticks):
    scene = broken(reward=lambda self: 1.0 * (self.clock == max_ticks), default_arenas=arenas, max_ticks=max_ticks)
    monkeypatch.setitem(SCENES, "point", scene)
    diagnosis = unity_rl.doctor(env="point", steps=4000, settings=IN_PROCESS)
    assert (diagnosis.findings, kinds(diagnosis.notes)) == ([], ["too_little_evidence"])


def test_endless_episodes_are_found_in_a_crowd(monkeypatch):
    monkeypatch.setitem(SCENES, "point", broken(default_arenas=64, max_ticks=10**9))
    assert kinds(unity_rl.doctor(env="point", settings=IN_PROCESS).findings) == ["endless_episodes"]


@pytest.mark.csharp
class TestOnUnitysOwnCode:
    def test_a_late_prize_is_named_by_random_play_and_in_training(self, tmp_path):
        player = csharp.build("late-prize", tmp_path)
        assert kinds(unity_rl.doctor(env=player, steps=3000).findings) == ["lost_reward"]
        run = unity_rl.train(env=player, algo="ppo", steps=2400, results_dir=tmp_path)
        assert kinds(run.findings) == ["lost_reward"]

    def test_a_sound_scene_with_a_decision_period_has_no_findings(self, tmp_path):
        assert unity_rl.doctor(env=csharp.build("roller", tmp_path), steps=4000).findings == []
