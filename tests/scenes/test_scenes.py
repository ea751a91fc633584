import numpy as np
import pytest

from benchmarks.experts import scripted_scores
from unity_rl.scenes import SCENES
from unity_rl.scenes.common.canvas import HEIGHT, WIDTH
from unity_rl.scenes.common.scene import continuous, discrete
from unity_rl.scenes.player.academy import Academy
from unity_rl.steps import Actions

every_scene = pytest.mark.parametrize("name", SCENES)


def make(name, arenas=3):
    return SCENES[name](arenas, np.random.default_rng(0))


def random_steps(academy, count):
    rng, step = np.random.default_rng(1), academy.reset()
    for _ in range(count):
        yield step
        masks = {name: brain.decisions.allowed for name, brain in step.brains.items()}
        step = academy.step({name: Actions.random(academy.brains[name].actions, masks[name], rng) for name in masks})


@every_scene
def test_observations_fit_the_spec(name):
    academy = Academy(make(name))
    assert [cast.spec for cast in academy.scene.casts] == list(academy.brains.values())  # sensors are sorted
    for step in random_steps(academy, 110):
        for brain, halves in step.brains.items():
            for records in halves:
                for sensor, values in zip(academy.brains[brain].sensors, records.observations, strict=True):
                    assert values.shape == (len(records), *sensor.shape)
                    assert np.isfinite(values).all()
                    if sensor.pixels:
                        assert np.array_equal((values * 255).round().astype(np.uint8) / np.float32(255), values)


@pytest.mark.parametrize("name", [name for name in SCENES if name != "soccer"])  # its two sides' returns cancel
def test_the_expert_clearly_beats_random(name, monkeypatch):
    monkeypatch.setattr(SCENES[name], "max_ticks", min(SCENES[name].max_ticks, 500))
    expert, random = (scripted_scores(name, policy, episodes=32)["return"] for policy in ("expert", "random"))
    assert expert - random > 0.6 * max(abs(expert), abs(random))


@every_scene
def test_pictures_vary(name):
    academy = Academy(make(name))
    pictures = [academy.scene.draw(0) for _ in random_steps(academy, 6)]
    assert {(picture.mode, picture.size) for picture in pictures} == {("RGB", (WIDTH, HEIGHT))}
    assert len({picture.tobytes() for picture in pictures}) > 2


@every_scene
def test_continuous_actions_are_clipped(name):
    seen = []
    for size in (1, 50):
        scene = make(name)
        actions = [Actions.zeros(cast.spec.actions, scene.arenas, cast.count) for cast in scene.casts]
        for action in actions:
            action.continuous[..., 1::2] = size
        for _ in range(3):
            scene.advance(actions)
        seen.append(np.concatenate([values.ravel() for cast in scene.observe() for values in cast]))
    assert np.array_equal(*seen)


def test_tennis_scores_as_udacitys_build_does():
    assert scripted_scores("tennis", "expert", episodes=32)["Tennis/Better Agent"] == pytest.approx(2.5, abs=0.15)
    assert 0.01 < scripted_scores("tennis", "random")["Tennis/Better Agent"] < 0.03


def test_tennis_stacks_mirrored_frames_oldest_first():
    scene = make("tennis")
    first = scene.observe()[0][0].copy()
    assert not first[..., :16].any()
    assert np.array_equal(first[:, 0, 16:], first[:, 1, 16:] * [1, 1, 1, 1, -1, 1, -1, 1])
    for _ in range(2):
        scene.advance(scene.expert())
    assert np.array_equal(scene.observe()[0][0][..., :8], first[..., 16:])


@pytest.mark.parametrize(
    ("ball", "rewards", "ended"),
    [
        pytest.param((-0.2, 5, 6, 0), [0.1, 0], False, id="over"),
        pytest.param((-0.2, 1, 6, 0), [-0.01, 0], True, id="into the net"),
        pytest.param((11.8, 5, 6, 0), [-0.01, 0], True, id="out"),
        pytest.param((3, 0.5, 1, -5), [0, -0.01], True, id="dropped"),
        pytest.param((-3, 0.5, 1, -5), [-0.01, 0], True, id="short"),
        pytest.param((-8, 1.8, 0, -8), [-0.01, 0], True, id="hit twice"),
        pytest.param((8, 1.8, 0, -8), [0, 0], False, id="returned"),
    ],
)
def test_tennis_judges_the_left_rackets_shot(ball, rewards, ended):
    scene = make("tennis", 1)
    scene.ball[0], scene.hitter[0] = ball, 0
    outcome = scene.advance([continuous(np.zeros((1, 2, 2)))])
    assert (outcome.rewards[0][0].tolist(), outcome.ended[0]) == (rewards, ended)


def test_spread_matches_mpe2_step_for_step():
    reference = pytest.importorskip("mpe2.simple_spread_v4").parallel_env(continuous_actions=True, local_ratio=0.5)
    scene, rng, collisions = make("spread", 1), np.random.default_rng(0), 0
    for seed in range(4):
        reference.reset(seed=seed)
        world, names = reference.unwrapped.world, list(reference.agents)
        scene.restart(np.arange(1))
        scene.position[0] = [agent.state.p_pos for agent in world.agents]
        scene.landmarks[0] = [landmark.state.p_pos for landmark in world.landmarks]
        for _ in range(scene.max_ticks):
            inward = np.insert(scene.position.repeat(2, axis=2) * [1, -1, 1, -1], 0, 0, axis=2)  # so that they collide
            actions = continuous(np.round(64 * (inward + rng.uniform(-1, 1, (1, 3, 5)))) / 64)  # exact in float32
            observations, rewards, *_ = reference.step(dict(zip(names, (actions.continuous[0] + 1) / 2, strict=True)))
            outcome = scene.advance([actions])
            np.testing.assert_allclose(scene.observe()[0][0][0], [observations[name] for name in names], atol=1e-6)
            total = outcome.rewards[0] + outcome.group_rewards[0]
            np.testing.assert_allclose(total[0], [rewards[name] for name in names], atol=1e-6)
            collisions += outcome.rewards[0].any()
        assert not reference.agents
    assert collisions > 10


def test_the_listener_hears_the_previous_word():
    scene = make("signal")
    assert not scene.observe()[1][0][..., -3:].any()
    scene.advance([discrete(np.array([[2], [0], [1]])), continuous(np.zeros((3, 1, 2)))])
    assert np.array_equal(scene.observe()[1][0][:, 0, -3:], np.eye(3)[[2, 0, 1]])


def test_herders_come_and_go_under_new_ids():
    academy = Academy(make("herd", 1))
    active, lost, sizes = set(), set(), set()
    for step in random_steps(academy, 1000):
        terminals, decisions = step.brains["Herder?team=0"]
        deciding = set(decisions.ids.tolist())
        assert active - deciding <= set(terminals.ids.tolist())
        lost |= set(terminals.ids[~terminals.truncated].tolist())
        assert not lost & deciding
        active = deciding
        sizes.add(len(deciding))
    assert len(lost) > 20
    assert {2, 3, 4} <= sizes <= {1, 2, 3, 4}


def test_herding_needs_a_team():
    team, alone = (scripted_scores("herd", parameters={"herders": count}, episodes=32) for count in (4, 1))
    assert team["Herd/Penned"] > 2.5 * alone["Herd/Penned"]
    assert alone["return"] == pytest.approx(alone["Herd/Penned"], abs=0.02)  # the last herder is never lost


def test_grid_masks_exactly_the_moves_off_the_board():
    scene = make("grid", 25)
    for move in range(5):
        scene.cells[:, 2] = np.arange(25)
        allowed = scene.allowed(0)[:, 0, move]
        scene.advance([discrete(np.full((25, 1), move))])
        assert allowed.sum() == (20 if move else 25)
        assert move == 0 or np.array_equal(allowed, scene.cells[:, 2] != np.arange(25))


def test_forage_packs_its_buffer_and_brings_items_back():
    scene = make("forage", 1)
    scene.position[0] = scene.items[0, 0]
    grab, rest = (Actions(np.zeros((1, 1, 2)), np.full((1, 1, 1), choice)) for choice in (1, 0))
    assert scene.advance([grab]).rewards[0] == 1
    assert scene.observe()[0][0][0, 0].any(1).tolist() == [True] * 7 + [False]
    for _ in range(5):
        scene.advance([rest])
    assert scene.observe()[0][0][0, 0, :, 2:].sum(0).tolist() == [6, 2]


def test_the_crew_of_posts_changes_size_and_is_paid_only_as_a_group():
    sizes = set()
    for step in random_steps(Academy(make("posts", 8)), 400):
        decisions = step.brains["Guard?team=0"].decisions
        sizes |= set(np.unique(decisions.groups, return_counts=True)[1].tolist())
        assert not decisions.rewards.any()
    assert (min(sizes), max(sizes)) == (2, 32)
    assert scripted_scores("posts", parameters={"members": 48}, episodes=8)["Posts/Manned"] > 0.5
