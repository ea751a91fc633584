"""Images, buffers and blank cameras, against a scripted client."""

import numpy as np
import pytest

from tests.fake_player import BRAIN, camera, first, greeting, idle, later, playing, record, sensor
from unity_rl.adapters import guard
from unity_rl.errors import PlayerError, RunError

FILES = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3))  # two files, 4 high and 5 wide
PLANES = np.concatenate(FILES, axis=2).transpose(2, 0, 1) / 255
LAYOUTS = {  # the package, the dimension properties, and whether shapes lead with the channels
    "old package": ("1.0.8", (), False),
    "new package": ("3.0.0-exp.1", (), True),
    "declared last": ("3.0.0", (2, 2, 1), False),
    "declared first": ("2.3.0", (1, 2, 2), True),
}


def seen(*sensors, **player):
    with playing(first(record(0, *sensors)), **player) as (env, _):
        return [values[0] for values in env.reset().brains[BRAIN].decisions.observations], env.brains[BRAIN]


@pytest.mark.parametrize(("package", "properties", "channels_first"), LAYOUTS.values(), ids=LAYOUTS)
def test_images_come_out_channels_first(package, properties, channels_first):
    cases = [
        (1, [], PLANES[:3]),
        (1, [], PLANES[:3].mean(0, keepdims=True)),
        (2, [], PLANES[:5]),
        (2, [0, 0, 0, 1, 1, 1], PLANES.reshape(2, 3, 4, 5).mean(1)),
        (2, [0, 1, -1, 2, 3, -1], PLANES[[0, 1, 3, 4]]),
        (1, [2, 1, 0], PLANES[2::-1]),
    ]

    def shape(channels):
        return (channels, 4, 5) if channels_first else (4, 5, channels)

    sensors = [camera(FILES[:count], shape(len(want)), "Eye", mapping, properties) for count, mapping, want in cases]
    sensors.append(sensor(FILES[0] / 255, "Grid", shape(3), properties))
    values, spec = seen(*sensors, hello=greeting(package=package))
    for got, want in zip(values, [*(case[2] for case in cases), PLANES[:3]], strict=True):
        assert (got.shape, got.dtype) == (want.shape, np.float32)
        np.testing.assert_allclose(got, want, atol=1e-6)
    assert spec.runtime == ("sentis" if package.startswith("3") else "barracuda")


def test_floats_that_a_custom_sensor_writes_channels_first():
    (image,), _ = seen(sensor(PLANES), settings={"float_image_order": "chw"})
    np.testing.assert_allclose(image, PLANES, atol=1e-6)


def test_sensors_keep_their_order_and_buffers_their_rows():
    entities = [[1, 2, 3], [4, 5, 6], [0, 0, 0], [0, 0, 0]]
    values, spec = seen(sensor([7], "b"), sensor(entities, "Buffer", properties=(4, 1)), sensor(range(40), ""))
    assert [(each.name, each.kind) for each in spec.sensors] == [
        ("b", "vector"),
        ("Buffer", "buffer"),
        ("obs_2", "vector"),
    ]
    assert [each.tolist() for each in values] == [[7], entities, list(range(40))]


def test_a_message_above_4_mib():
    (values,), _ = seen(sensor(np.arange(1_500_000)))
    np.testing.assert_array_equal(values, np.arange(1_500_000))


@pytest.mark.parametrize(
    "broken",
    [
        camera(FILES[:1], (3, 5, 5)),
        camera(FILES[:1], (4, 4, 5)),
        camera(FILES[:1], (3, 4, 5)) | {3: b"\x89PNG\r\n\x1a\n"},
    ],
    ids=["size", "channels", "cut short"],
)
def test_a_broken_image_names_its_sensor(broken):
    with pytest.raises(PlayerError, match="Cannot decode the image of sensor CameraSensor"):
        seen(broken)


def test_record_only_cameras_are_decoded_only_while_filming():
    agent = record(0, *(camera(FILES[:1], (3, 4, 5), name) for name in ("Eye", "RecordingCamera", "TopView")))
    with playing(first(agent), later(agent), settings={"record_only": ["Top*"]}) as (env, _):
        step = env.reset()
        assert env.brains[BRAIN].sensed == [0]
        assert all(values.any() for values in step.brains[BRAIN].decisions.observations)
        env.filming = False
        step = env.step(idle(env, step))
    assert [values.any() for values in step.brains[BRAIN].decisions.observations] == [True, False, False]


def flat(*colour):
    return np.full((4, 5, 3), colour)


@pytest.fixture
def watch(monkeypatch):
    """Plays frames, each a list of files, in a loop for longer than a camera's trial."""
    monkeypatch.setattr(guard, "CAMERA_TRIAL_STEPS", 4)

    def watch(frames, name="CameraSensor", channels=3, **settings):
        agents = [record(0, camera(frames[step % len(frames)], (channels, 4, 5), name)) for step in range(8)]
        with playing(first(agents[0]), *map(later, agents[1:]), settings=settings) as (env, _):
            step = env.reset()
            for _ in agents[1:]:
                step = env.step(idle(env, step))

    return watch


def test_a_blank_camera_stops_the_run_even_when_stacked(watch):
    with pytest.raises(RunError, match=r"CameraSensor .* without --no-graphics"):
        watch([[flat(205)]])
    with pytest.raises(RunError, match="constant frame"):
        watch([[flat(0), flat(205)], [flat(205), flat(205)]], "StackingSensor_size2_CameraSensor", 6)


@pytest.mark.parametrize(
    ("file", "options"),
    [(flat(205), {"blank_cameras": "warn"}), (flat(205), {"name": "RecordingCamera"}), (FILES[0], {})],
    ids=["asked", "recording", "still picture"],
)
def test_other_constant_cameras_get_one_warning(watch, caplog, file, options):
    watch([[file]], **options)
    assert caplog.text.count("constant frame") == 1


def test_colour_cues_and_empty_grids_are_not_blank_cameras(watch, caplog):
    watch([[flat(255, 0, 0)], [flat(0, 255, 0)]])
    watch([[flat(0)]], "GridSensor-OneHot")
    assert "constant frame" not in caplog.text
