"""Configuration files as people save them."""

import pytest

from unity_rl.config import yaml_reader
from unity_rl.config.loading import load_config, parse_assignments
from unity_rl.errors import BadInputError
from unity_rl.files import user_path

CLEAN = """\
env:
  path: builds/Café Noir
  time_scale: 0.0003
run:
  id: '010'
  steps: 500000
  episodes: 1000000
brains:
  Café:
    algo: ddpg
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **overrides):
        path = tmp_path / "réglages.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, overrides)

    return load


SPELLINGS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "exponents": CLEAN.replace("0.0003", "3e-4").replace("500000", "5e5"),
    "underscores": CLEAN.replace("1000000", "1_000_000"),
    "unquoted id": CLEAN.replace("'010'", "010"),
    "empty sections": CLEAN.replace("env:", "agent:\ngif:\nenv:\n  parameters:"),
    "no-break spaces": CLEAN.replace("  ", "\u00a0\u00a0"),
    "decomposed accent": CLEAN.replace("Café:", "Cafe\u0301:"),
    "merge": CLEAN.replace("algo: ddpg", "<<: {algo: ddpg}"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_the_same_configuration(load, content):
    assert load(content) == load_config(
        {
            "env": {"path": "builds/Café Noir", "time_scale": 3e-4},
            "run": {"id": "010", "steps": 500_000, "episodes": 10**6},
            "brains": {"Café": {"algo": "ddpg"}},
        }
    )


def test_empty_sections_give_the_defaults(load):
    assert load("run:\n") == load_config()


@pytest.mark.parametrize("written", [r"C:\Users\new", r"'C:\Users\new'", r'"C:\Users\new"', r'"C:\\Users\\new"'])
def test_windows_paths_keep_their_backslashes(load, written):
    assert load(f"env:\n  path: {written}\n").env.path == r"C:\Users\new"


def test_paths_take_a_tilde_and_either_separator(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert user_path("~/a/b") == user_path("~\\a\\b") == tmp_path / "a" / "b"


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("run:\n\tseed: 1\n", 2, "no tab"),
        ("run:\n  seed: 1\n  seed: 2\n", 3, "duplicate key 'seed', first given on line 2"),
        ("run:\n  seed: 1\nagent:\n  gamma: 0,99\n", 4, "decimals with a point"),
        ("run:\n  steps: 500.000\n", 2, "thousands without"),
        ("agent:\n  gamma: 1.5\n", 2, "less than or equal to 1"),
        ("env:\r\n  path: ball\r\n  num_envs: 0\r\n", 3, "env.num_envs cannot be '0'"),
        ("env:\n  time_scale: nan\n", 2, "finite"),
        ("env:\n  path: ball\n  timescale: 5\n", 3, "Did you mean 'time_scale'"),
        ("brains:\n  Ball:\n    gama: 0.9\n", 3, "Did you mean 'gamma'"),
        ("\nevals:\n  episodes: 3\n", 2, "Did you mean 'eval'"),
        ('env:\n  path: "builds\\new"\n', 2, "single quotes"),
        ('env:\n  path: "builds\\Pong"\n', 2, "single quotes"),
        ("env: ball\n", 1, "'key: value' pairs"),
    ],
)
def test_mistakes_get_file_line_and_remedy(load, content, line, words):
    with pytest.raises(BadInputError) as error:
        load(content)
    assert f"réglages.yaml, line {line}: " in str(error.value)
    assert words in str(error.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(15))
UNUSABLE = {
    "too large": b"#" * (yaml_reader.MAX_BYTES + 1),
    "100,000 values": BOMB,
    "20 levels": "a: &a [*a]",
    "20 levels|nesting depth": "a: " + "[" * 1000,
    "is not a YAML text": b"\x89PNG\r\n\x1a\n\0\x81\x8d",
    "should hold sections": "- ball\n",
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_huge_and_foreign_files_are_refused(load, cause):
    with pytest.raises(BadInputError, match=cause):
        load(UNUSABLE[cause])


def test_overrides_win_and_are_not_blamed_on_the_file(load):
    config = load(CLEAN, **parse_assignments(["run.steps=2e3", "env.args=[--camera]", "env.parameters.a.b=2"]))
    assert (config.run.steps, config.run.episodes) == (2000, 10**6)
    assert (config.env.args, config.env.parameters) == (("--camera",), {"a.b": 2})
    with pytest.raises(BadInputError, match=r"^run\.steps"):
        load(CLEAN, **{"run.steps": 0})
