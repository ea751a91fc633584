"""The forms that earlier releases of ML-Agents read or wrote, and the keys that only some files use."""

import pytest

import unity_rl
from unity_rl.config.loading import load_job

TRAINER_CONFIG = """
default:
    trainer: ppo
    batch_size: 64
    gamma: 0.9
    max_steps: 5.0e4
    memory_size: 16
    sequence_length: 8
    use_recurrent: false
    use_curiosity: false
Maze:
    use_recurrent: true
    use_curiosity: true
    curiosity_strength: 0.03
    hiden_units: 8
Ball:
    trainer: sac
    train_interval: 6
    num_update: 2
    max_steps: 60
Student:
    trainer: imitation
"""
QUICK = {"env.in_process": True, "gif.final": False, "eval.max_steps": 24}


def job_of(text, folder):
    (folder / "file.yaml").write_text(text)
    return load_job(folder / "file.yaml", None)


def test_a_trainer_config_is_translated_with_a_note_and_trains(tmp_path):
    job = job_of(TRAINER_CONFIG, tmp_path)
    others, maze, ball = job.config.brains.values()
    assert (others["batch_size"], others["gamma"], others["max_steps"], others.get("memory")) == (64, 0.9, 50_000, None)
    assert (maze["memory"], maze["curiosity"]["strength"]) == ({"size": 16, "sequence_length": 8}, 0.03)
    assert (ball["algo"], ball["update_every"]) == ("sac", 3)
    said = " ".join(text for _, text in job.remarks)
    assert "is translated" in said and "Student imitates" in said and "line 15: Maze.hiden_units is unknown" in said
    assert unity_rl.train(tmp_path / "file.yaml", env="ball", results_dir=tmp_path, settings=QUICK).steps == 60


def test_a_bad_value_in_a_trainer_config_is_found_by_its_line(tmp_path):
    with pytest.raises(unity_rl.BadInputError, match=r"line 4: .*batch_size cannot be 'many'"):
        job_of(TRAINER_CONFIG.replace("64", "many"), tmp_path)


def test_the_samplers_and_lessons_of_release_3_become_parameters(tmp_path):
    text = """
behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
  args: ['']
  dictitems: {Ball: {output_path: default}}
parameter_randomization:
  resampling-interval: 5000
  mass: {sampler-type: uniform, min_value: 1, max_value: 2}
curriculum:
  Ball: {measure: progress, thresholds: [0.4], parameters: {scale: [1, 3]}}
checkpoint_settings: {load_model: true, resume: false, force: true}
"""
    job = job_of(text, tmp_path)
    first, last = job.config.curriculum["scale"]
    assert (first.completion_criteria.threshold, first.completion_criteria.behavior, last.value) == (0.4, "Ball", 3)
    assert str(job.config.env.parameters["mass"]) == "uniform [1, 2]"
    assert (job.mode.resume, job.mode.force) == (False, True)
    with pytest.raises(unity_rl.BadInputError, match="one more value"):
        job_of(text.replace("[1, 3]", "[1]"), tmp_path)


@pytest.mark.parametrize(
    ("behavior", "wanted"),
    [
        ("hyperparameters: {shared_critic: true}", {"shared_body": True}),
        (
            "network_settings: {vis_encode_type: match3, deterministic: true}",
            {"visual_encoder": "match3", "deterministic": True},
        ),
        (
            "trainer_type: sac, network_settings: {memory: {sequence_length: 8, memory_size: 16}}",
            {"memory": {"size": 16, "sequence_length": 8}},
        ),
        (
            "trainer_type: dqn, hyperparameters: {exploration_schedule: linear, exploration_initial_eps: 0.9}",
            {"epsilon_start": 0.9, "epsilon_decay": 1},
        ),
        (
            "trainer_type: dqn, hyperparameters: {exploration_schedule: constant, exploration_initial_eps: 0.3}",
            {"epsilon_start": 0.3, "epsilon_final": 0.3},
        ),
    ],
)
def test_rare_keys_reach_their_settings(behavior, wanted, tmp_path):
    (own,) = job_of(f"behaviors: {{Ball: {{max_steps: 48, {behavior}}}}}", tmp_path).config.brains.values()
    assert {key: own[key] for key in wanted} == wanted
