"""A pool of actors, spread over the cluster's nodes."""

import contextlib
import logging
import math
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from unity_rl.adapters.pool import Pool
from unity_rl.adapters.remote.actor import Actor
from unity_rl.adapters.remote.cluster import Node, connected, live_nodes
from unity_rl.adapters.remote.host import Launcher
from unity_rl.adapters.remote.shipping import Build
from unity_rl.errors import PlayerError
from unity_rl.settings.config import EnvSettings
from unity_rl.steps import Step

log = logging.getLogger(__name__)
PLAYERS_PER_ACTOR = 8  # an actor decodes on one core, and its players are lost with it


class RemotePool(Pool):
    """A pool whose members are actors, each with a share of the players."""

    def __init__(
        self, launcher: Launcher, settings: EnvSettings, seed: int, logs: Path | None, executable: Path | None
    ) -> None:
        assert settings.ray
        self._launcher = launcher
        self._settings = settings
        self._seed = seed
        self._logs = logs
        self._build = Build.at(executable) if executable else None
        self._actors: dict[int, Actor] = {}
        self._warned_of: set[str] = set()
        self._deliveries: dict[str, threading.Lock] = {}  # by node, so that its actors share one copy
        self._connection = contextlib.ExitStack()
        self._ray = self._connection.enter_context(connected(settings.ray))
        try:
            players = settings.num_envs
            players_per_node = players / len(live_nodes(self._ray))
            actors_per_node = math.ceil(players_per_node / PLAYERS_PER_ACTOR)
            width = settings.players_per_actor or math.ceil(players_per_node / actors_per_node)
            self._shares = [range(first, min(first + width, players)) for first in range(0, players, width)]
            super().__init__(self._start_actor, len(self._shares), settings.max_restarts, width)
        except BaseException:
            self._connection.close()
            raise

    def _name(self, number: int) -> str:
        share = self._shares[number]
        if len(share) == 1:
            return f"the actor of player {share[0]}"
        return f"the actor of players {share[0]} to {share[-1]}"

    def _with_vanished(self, number: int, step: Step) -> Step:
        return step  # each actor's own pool has found them

    def _node_for(self, number: int) -> Node:
        """Choose the node that would have the fewest players for each CPU, once this actor is there."""
        players_by_node: Counter[str] = Counter()
        for other, actor in list(self._actors.items()):
            if other != number:
                players_by_node[actor.node.id] += len(self._shares[other])

        def crowding(node: Node) -> float:
            return (players_by_node[node.id] + len(self._shares[number])) / (node.cpus or 1)

        return min(live_nodes(self._ray), key=crowding)

    def _start_actor(self, number: int, launched: int) -> Actor:
        prepare = partial(self._prepare, number, self._seed + 1000 * self._width * launched)
        self._actors[number] = Actor(
            self._ray, self._node_for(number), self._name(number), self._logs, prepare, self._settings.timeout_wait
        )
        return self._actors[number]

    def _wait_until_started(self, number: int, actor: Actor) -> None:
        """Wait for the actor to start, and move it if its node has died.

        Ray lists a dead node for some seconds more, so an actor may need a second place.
        """
        while True:
            try:
                actor.call("greet")
                return
            except PlayerError:
                if actor.closed or actor.node in live_nodes(self._ray):
                    raise
                actor.start_on(self._node_for(number))

    def _prepare(self, number: int, seed: int, actor: Actor) -> None:
        """Get the build to the actor's node, and have the actor launch its players."""
        self._wait_until_started(number, actor)
        settings = self._settings
        if self._build:
            with self._deliveries.setdefault(actor.node.id, threading.Lock()):
                executable = actor.call("find_build", self._build, settings.ship_build) or _ship(self._build, actor)
            is_a_copy = executable != self._build.root / self._build.executable
            missing = self._build.left_behind() if is_a_copy else []
            if missing:
                actor.warnings.append(
                    f"The Ray nodes' copy of the build lacks {len(missing)} other item(s) of its folder, such as "
                    f"{', '.join(missing[:5])}. If the game reads any, move it to StreamingAssets, or install the "
                    "build on each node."
                )
            settings = settings.model_copy(update={"path": str(executable)})
        actor.call("open", self._launcher, settings, self._shares[number], seed)

    def _collect_step(self, number: int, get_step: Callable[[], Step]) -> None:
        actor = self._actors[number]
        super()._collect_step(number, get_step)
        while actor.warnings:
            warning = actor.warnings.pop(0)
            if warning not in self._warned_of:  # every actor finds the same
                self._warned_of.add(warning)
                log.warning(warning)
        while actor.restarts:
            fault, name = actor.restarts.pop(0)
            self._count_restart(f"On the Ray node {actor.node.address}: {fault}", name)

    def close(self) -> None:
        with self._connection:
            super().close()


def _ship(build: Build, actor: Actor) -> Path:
    log.info(f"Copying {build.executable} to the Ray node {actor.node.address}.")
    for piece in build.pieces():
        actor.call("take_piece", piece)
    return Path(actor.call("finish_build"))
