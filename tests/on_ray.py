"""Tests on real Ray, in order, on one cluster. test_ray.py runs this file in a namespace."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest

import unity_rl
from tests import fake_trial
from tests.ray_cluster import HEAD, WORKER, Cluster, eventually, is_running, kill, players
from unity_rl.adapters.opening import open_players
from unity_rl.adapters.remote.cluster import connected
from unity_rl.errors import BadInputError
from unity_rl.scenes.player.launcher import write_launcher
from unity_rl.settings.config import EnvSettings
from unity_rl.steps import Actions, player_of
from unity_rl.sweeps import processes


@pytest.fixture(scope="module")
def cluster():
    os.environ.update(RAY_health_check_period_ms="300")  # a dead node is noticed sooner
    with Cluster() as cluster:
        with pytest.raises(BadInputError, match="No Ray cluster answers"), connected(f"{HEAD}:1"):
            pass
        with connected(cluster.address):
            yield cluster


def answer(env, step):
    return env.step({b: Actions.zeros(env.brains[b].actions, len(own.decisions)) for b, own in step.brains.items()})


def play_until_restarted(env, step, count):
    restarted = []
    while len(restarted) < count:
        step = answer(env, step)
        restarted += step.restarted
    return step, sorted(restarted)


def test_tune_stops_the_poor_variant_with_all_its_seeds(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "PROGRAM", fake_trial.PROGRAM)
    given = {"seeds": 2, "jobs": 2, "results_dir": tmp_path, "settings": {"run.steps": 1000}}
    vary = {"agent": [{"gamma": 0.9}, {"gamma": 0.5, "tau": 0.2}]}
    result = unity_rl.sweep(vary=vary, ray=cluster.address, **given)
    assert [(row.name, row.mean, row.note) for row in result.rows] == [
        ("v01", 91.5, ""),
        ("v02", 51.5, "2 stopped early"),
    ]
    assert (result.path / "trials" / "v02-seed2.log").read_text().split() == ["started", "stopped"]
    assert (result.best.name, result.failed, result.unfinished) == ("v01-seed2", {}, [])


def test_a_frozen_actor_is_replaced(cluster, monkeypatch):
    monkeypatch.setattr("unity_rl.adapters.remote.actor.CLOSING_SECONDS", 1.0)
    with open_players(EnvSettings(num_areas=2, ray=cluster.address, in_process=True), 7) as env:
        step = env.reset()
        (actor,) = env.pool._actors.values()
        actor._patience = 2
        frozen = psutil.Process(actor._ray.get(actor._handle.__ray_call__.remote(lambda _: os.getpid())))
        frozen.suspend()
        step, restarted = play_until_restarted(env, step, 1)
        assert (restarted, env.pool.restarts, step.decision_count) == ([0], 1, 2)
        frozen.kill()


def test_names_parts_events_and_poses_cross_the_cluster(cluster):
    with unity_rl.open_env("gym:tests.reporting_env:Courier-v0", num_envs=2, ray=cluster.address) as env:
        step = env.reset()
        assert env.brains["Courier-v0"].sensors[0].value_names == ("target", "clock", "")
        while not len(step.brains["Courier-v0"].terminals):
            step = answer(env, step)
    ended = step.brains["Courier-v0"].terminals
    assert (ended.reward_part("bonus")[0], ended.event("delivery")[0], ended.poses[0, 0]) == (2, 1, 4)


def test_players_on_two_nodes_play_and_are_replaced(cluster, tmp_path):
    build = write_launcher("ball", tmp_path / "Ball.x86_64", ["--arenas", "2"])
    parameters = {"gravity": 5.0}
    settings = EnvSettings(path=str(build), num_envs=3, ray=cluster.address, ship_build=True, parameters=parameters)
    alone = EnvSettings(num_envs=3, num_areas=2, in_process=True, parameters=parameters)
    with open_players(settings, 7, tmp_path / "logs") as env, open_players(alone, 7) as twin:
        step, expected = env.reset(), twin.reset()
        (brain,) = env.brains
        assert (list(step.restarted), env.brains) == ([0, 1, 2], twin.brains)
        assert [len(players(node)) for node in (cluster.head, cluster.worker)] in ([1, 2], [2, 1])
        for node in (HEAD, WORKER):
            (copy,) = cluster.cache(node).rglob(build.name)
            assert os.access(copy, os.X_OK)

        # Seeds, ids and parameters are those of players on one machine.
        seen, wanted = {}, {}
        for source, latest, trail in ((env, step, seen), (twin, expected, wanted)):
            while len(trail) < 6 or min(map(len, trail.values())) < 4:
                decisions = latest.brains[brain].decisions
                for agent, row in zip(decisions.ids.tolist(), decisions.observations[0], strict=True):
                    trail.setdefault(agent, []).append(row)
                latest = answer(source, latest)
            step = latest if source is env else step
        assert {player_of(agent) for agent in wanted} == {0, 1, 2}
        for agent, rows in wanted.items():
            np.testing.assert_array_equal(seen[agent][:4], rows[:4])

        # A crashed player is replaced alone, and the run counts it.
        crowded = max(cluster.head, cluster.worker, key=lambda node: len(players(node)))
        players(crowded)[0].kill()
        step, restarted = play_until_restarted(env, step, 1)
        assert (restarted in ([0], [1]), env.pool.restarts) == (True, 1)

        # A lost node's players come back on the other, whose own players play on.
        lost, kept = len(players(cluster.worker)), players(cluster.head)
        kill(cluster.worker)
        step, restarted = play_until_restarted(env, step, lost)
        assert (restarted, env.pool.restarts) == ([0, 1] if lost == 2 else [2], 2)
        assert len(players(cluster.head)) == 3
        assert all(map(is_running, kept))
    eventually(lambda: not players())
    assert all("Serving ball" in Path(tmp_path, "logs", f"player-{n}.log").read_text() for n in range(3))
