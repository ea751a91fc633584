"""The doctor names the true cause early, and is silent about a sound scene."""

import json
import subprocess
import sys

import pytest

import unity_rl
from tests.broken_scenes import CASES, IN_RANDOM_PLAY, PPO, Sound, findings_in_a_fifth
from unity_rl.diagnosis.evidence import Evidence
from unity_rl.diagnosis.learning import LearningCurves, Mean, TrainingFacts, examine_learning
from unity_rl.scenes import SCENES

IN_PROCESS = {"env.in_process": True}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named_once_within_a_fifth_of_the_run(case, tmp_path, caplog):
    kind, scene, settings = CASES[case]
    run = findings_in_a_fifth(scene, settings, tmp_path)
    (finding,) = [own for own in run.findings if own.kind == kind]
    assert finding.behavior == "Point" and 0 < finding.step <= 4000
    assert caplog.text.count(finding.why) == 1
    assert unity_rl.doctor(run).findings == run.findings


def test_a_sound_run_has_no_findings(tmp_path):
    assert findings_in_a_fifth(Sound, PPO, tmp_path).findings == []


@pytest.mark.parametrize("case", IN_RANDOM_PLAY)
def test_random_play_shows_a_broken_scene(case, monkeypatch):
    kind, scene, _ = CASES[case]
    monkeypatch.setitem(SCENES, "point", scene)
    found = {own.kind: own for own in unity_rl.doctor(env="point", steps=4000, settings=IN_PROCESS).findings}
    assert kind in found
    assert kind != "outlier" or (found[kind].sensor, found[kind].indices) == ("Position", (1,))


@pytest.mark.parametrize("scene", sorted(set(SCENES) - {"grid-sparse"}))
def test_random_play_finds_nothing_in_a_scene_that_can_be_learnt(scene):
    assert unity_rl.doctor(env=scene, steps=4000, settings=IN_PROCESS).findings == []


def test_the_command_prints_json():
    command = [sys.executable, "-m", "unity_rl", "doctor", "--env", "ball", "--steps", "600", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["findings"] == []


def test_a_short_resume_keeps_the_findings(tmp_path, monkeypatch):
    monkeypatch.setitem(SCENES, "point", CASES["no reward"][1])
    unity_rl.train(env="point", steps=2400, results_dir=tmp_path, settings=IN_PROCESS | PPO | {"gif.final": False})
    resumed = unity_rl.train(env="point", steps=2432, results_dir=tmp_path, resume=True)
    assert "no_reward" in [finding.kind for finding in resumed.findings]


@pytest.mark.parametrize(
    ("temperatures", "kinds"), [((0.01, 0.01, 0.01), ["collapsed_entropy"]), ((0.01, 0.02, 0.04), [])]
)
def test_a_low_entropy_is_no_finding_while_sac_raises_its_temperature(temperatures, kinds):
    curves, evidence = LearningCurves(100), Evidence(SCENES["hallway"].casts[0].spec)
    for temperature in temperatures:
        curves.add_figures({"Policy/Entropy": 0.003, "Policy/Discrete Entropy Coeff": temperature})
    facts = TrainingFacts(0.99, 1, steady=True, samples=False, early=True, from_scratch=True)
    assert [own.kind for own in examine_learning("Hallway", evidence, curves, facts)] == kinds


@pytest.mark.parametrize(("scores", "improving"), [((0, 0), False), ((2, 0), None), ((2, 2), True)])
def test_one_lucky_score_does_not_count_as_learning(scores, improving):
    curves = LearningCurves(1)
    for step, total in enumerate([-1, 1] * 45):
        curves.add_return(total, step)
    for score in scores:
        curves.add_evaluation(Mean(score, 1, 30))
    assert curves.improving is improving
