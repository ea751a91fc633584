"""Makes the environment that `gym:ID` or `pettingzoo:MODULE` names, with PettingZoo's parallel interface."""

import ast
import functools
import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from unity_rl import plugins
from unity_rl.errors import BadInputError
from unity_rl.extra import INSTALL, require

_WORDS = {"true": True, "false": False, "null": None}


def keyword_arguments(args: Sequence[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE words of env.args. A value that is no Python or YAML literal stays text."""
    arguments = {}
    for argument in args:
        key, equals, text = argument.partition("=")
        if not equals or not key.isidentifier():
            raise BadInputError(f"env.args cannot hold {argument!r} here. Write KEY=VALUE, such as max_cycles=50.")
        try:
            arguments[key] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            arguments[key] = _WORDS.get(text, text)
    return arguments


def make(path: str, args: Sequence[str]) -> Any:
    """Make the environment that `path` names, with the KEY=VALUE words in `args` as its arguments."""
    library, _, name = path.partition(":")
    arguments = keyword_arguments(args)
    if not name:
        raise BadInputError(f"'{path}' names no environment. Try gym:Pendulum-v1 or pettingzoo:mpe2.simple_spread_v4.")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or SIGTERM turns into a window event that nobody reads
    if arguments.get("render_mode") != "human":
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if path.startswith(plugins.USER_ENVIRONMENT):
        return _adopted(user_environment(path), arguments)
    package = require("gymnasium" if library == "gym" else "pettingzoo")
    try:
        if library == "gym":
            env = _with_renderer(lambda **given: package.make(name, **given), {"disable_env_checker": True} | arguments)
            return _as_parallel(env, name.rpartition(":")[2])
        return _with_renderer(_parallel_factory(package, name), arguments)
    except BadInputError:
        raise
    except Exception as error:  # the libraries reject an id or an argument with any type at all
        raise BadInputError(
            f"{path} could not be made: {str(error).rstrip('.?') or type(error).__name__}.\nCheck the name and "
            f"env.args, and that its package is installed or on PYTHONPATH. The classic ones come with: {INSTALL}"
        ) from error


def user_environment(path: str) -> Any:
    """Return the environment or the factory that `python:MODULE:NAME` stands for."""
    return plugins.resolve(path.removeprefix(plugins.USER_ENVIRONMENT))


def module_named_in(path: str) -> str | None:
    """Return the module of `gym:MODULE:ID` or `pettingzoo:MODULE`, or None for an id in the library's registry."""
    library, _, name = path.partition(":")
    if library == "gym":
        return name.partition(":")[0] if ":" in name else None
    return None if "/" in name else name


def _adopted(given: Any, arguments: dict[str, Any]) -> Any:
    """Return the user's environment, or one from their factory, as a parallel one. Whoever made it closes it."""
    env = given(**arguments) if callable(given) else given
    if isinstance(env, require("gymnasium").Env):
        env = _as_parallel(env, env.spec.id.rpartition(":")[2] if env.spec else type(env.unwrapped).__name__)
    elif hasattr(env, "agent_iter") or not hasattr(env, "possible_agents"):
        raise BadInputError(
            f"A {type(env).__name__} is neither a gymnasium.Env nor a PettingZoo ParallelEnv. Give one of those, or a "
            "function that makes one; --num-envs makes the copies."
        )
    return env if callable(given) else _Borrowed(env)


def _as_parallel(env: Any, name: str) -> Any:
    """Return a Gymnasium environment as a parallel one, with one agent of that name or with its team."""
    from unity_rl.adapters.foreign.tuple_team import TupleTeam, holds_a_team  # needs Gymnasium, which is optional

    return TupleTeam(env) if holds_a_team(env) else SingleAgent(env, name)


class _Borrowed:
    """The user's environment, with a `close` that leaves it open."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def close(self) -> None: ...


def _parallel_factory(pettingzoo: Any, name: str) -> Any:
    if "/" in name and hasattr(pettingzoo, "make"):  # an id in the registry that newer versions have
        return functools.partial(pettingzoo.make, "parallel", name)
    if factory := getattr(importlib.import_module(name), "parallel_env", None):
        return factory
    raise BadInputError(
        f"The module {name} has no parallel_env(). Name a module that does, such as mpe2.simple_spread_v4. "
        "Turn-based games need a wrapper that lets all agents act at once."
    )


def _with_renderer(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Make the environment with an rgb_array renderer, if it has one and no other mode was asked for."""
    if "render_mode" not in arguments:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*render_mode")
                return factory(**arguments, render_mode="rgb_array")
        except (TypeError, ValueError, AssertionError):
            pass  # it has no renderer, or the fault lies elsewhere and comes up again
    return factory(**arguments)


class SingleAgent:
    """A Gymnasium environment as a parallel one with one agent."""

    is_single = True

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.name = name
        self.agents = self.possible_agents = [name]
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self.render = env.render
        self.close = env.close

    def observation_space(self, _: str) -> Any:
        return self.env.observation_space

    def action_space(self, _: str) -> Any:
        return self.env.action_space

    def reset(self, seed: int | None) -> list[dict[str, Any]]:
        return [{self.name: value} for value in self.env.reset(seed=seed)]

    def step(self, actions: dict[str, Any]) -> list[dict[str, Any]]:
        return [{self.name: value} for value in self.env.step(actions[self.name])]
