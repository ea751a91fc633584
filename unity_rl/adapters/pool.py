"""Several players as one environment, with failed ones replaced."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.vanishing import Vanishing
from unity_rl.errors import BadInputError, PlayerError, RunError
from unity_rl.spec import Array, Parameter, Parameters
from unity_rl.steps import PLAYER_STRIDE, Actions, BrainStep, Records, Stat, Step

log = logging.getLogger(__name__)
POLL_SECONDS = 0.1


def _shifted(records: Records, player: int) -> Records:
    """Move agent and group ids into that player's range, so that no two players share an id."""
    if not player or not len(records):
        return records
    offset = player * PLAYER_STRIDE
    groups = np.where(records.groups != 0, records.groups + offset, 0)
    return dataclasses.replace(records, ids=records.ids + offset, groups=groups)


class Pool(Env):
    """Several players as one environment.

    A step holds the agents of every player that is ready, so nobody waits for the slowest.
    """

    def __init__(self, launch: Callable[[int, int], Env], size: int, max_restarts: float, width: int = 1) -> None:
        """Launch `size` players.

        `launch` takes the player's number and how many players were launched before it. In a pool of pools,
        `width` is the most players that each of them holds.
        """
        self.brains = {}
        self.description = ""
        self.restarts = 0
        self.linger_seconds = 0.0  # how long a step waits for more players, once one is ready
        self.on_fault: Callable[[], None] = lambda: None
        self._launch = launch
        self._size = size
        self._max_restarts = max_restarts
        self._width = width
        self._parameters: dict[str, Parameter] = {}
        self._woken = threading.Event()
        self._waiting: dict[int, Step] = {}  # the players that wait for actions, with what they reported
        self._has_worked: set[int] = set()  # the numbers under which a player has given a step
        self._players: list[Env] = []
        self._vanishing = [Vanishing() for _ in range(size)]
        try:
            for number in range(size):
                self._players.append(self._start(number, number))
        except BaseException:
            self.close()
            raise

    def _start(self, number: int, launched: int) -> Env:
        player = self._launch(number, launched)
        player.notify(self._woken.set)
        player.set_parameters(self._parameters)
        return player

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters |= parameters
        for player in self._players:
            player.set_parameters(parameters)

    def reset(self) -> Step:
        self._waiting = {}
        for number in range(self._size):
            while number not in self._waiting:
                self._collect_step(number, self._players[number].reset)
        return self._merged()

    def send(self, actions: Mapping[str, Actions]) -> None:
        rows_sent = dict.fromkeys(actions, 0)
        for number, step in self._waiting.items():
            player_actions = {}
            for brain, (_, decisions) in step.brains.items():
                if len(decisions):
                    rows = slice(rows_sent[brain], rows_sent[brain] + len(decisions))
                    player_actions[brain] = actions[brain].take(rows)
                    rows_sent[brain] = rows.stop
            self._players[number].send(player_actions)
        self._waiting = {}

    def receive(self) -> Step:
        while not self._waiting:
            self._collect_ready(POLL_SECONDS)
        until = time.monotonic() + self.linger_seconds
        while len(self._waiting) < self._size and (left := until - time.monotonic()) > 0:
            self._collect_ready(left)
        return self._merged()

    def _collect_ready(self, timeout: float) -> None:
        """Keep the step of each player that is ready. If none is, wait for one, but no longer than the timeout."""
        self._woken.clear()
        playing = [number for number in range(self._size) if number not in self._waiting]
        ready = [number for number in playing if self._size == 1 or self._players[number].ready()]
        for number in ready:
            self._collect_step(number, self._players[number].receive)
        if not ready:
            self._woken.wait(timeout)

    def _collect_step(self, number: int, get_step: Callable[[], Step]) -> None:
        """Keep the step that a player's `reset` or `receive` gives, or replace the player if it fails."""
        self._players[number].recording = self.recording
        try:
            self._waiting[number] = self._with_vanished(number, get_step())
        except PlayerError as fault:
            self._replace(number, fault)
        else:
            self._has_worked.add(number)
            self._learn_brains(self._players[number])

    def _with_vanished(self, number: int, step: Step) -> Step:
        vanished = self._vanishing[number].update(step)
        return dataclasses.replace(step, dropped=vanished) if vanished else step

    def _replace(self, number: int, fault: PlayerError) -> None:
        self._players[number].close()
        if number not in self._has_worked:
            raise fault  # what never worked will not work a second time
        launched = self._size + self.restarts
        self._count_restart(str(fault), self._name(number))
        self._players[number] = self._start(number, launched)

    def _name(self, number: int) -> str:
        return f"player {number}"

    def _count_restart(self, fault: str, name: str) -> None:
        if self.restarts >= self._max_restarts:
            raise RunError(
                f"{fault}\nPlayers were replaced {self.restarts} times, which is the limit. Mend the cause or raise "
                "env.max_restarts."
            )
        log.warning(f"{fault}\nReplacing {name}; its unfinished episodes are dropped.")
        self.on_fault()
        self.restarts += 1

    def _learn_brains(self, player: Env) -> None:
        self.description = player.description
        for name, spec in player.brains.items():
            known = self.brains.setdefault(name, spec)
            if known is not spec and known != spec:
                raise BadInputError(f"{name} changed from {known} to {spec}. Restore the scene, or start a new run.")

    def _merged(self) -> Step:
        """Join the waiting players' steps into one."""
        if self._size == 1:
            return self._waiting[0]
        parts: dict[str, list[BrainStep]] = {}
        stats: list[Stat] = []
        restarted: list[int] = []
        dropped: list[int] = []
        for number, step in self._waiting.items():
            first_player = number * self._width
            for brain, (terminals, decisions) in step.brains.items():
                shifted = BrainStep(_shifted(terminals, first_player), _shifted(decisions, first_player))
                parts.setdefault(brain, []).append(shifted)
            stats += step.stats
            for player in step.restarted:
                restarted.append(first_player + player)
            for agent in step.dropped:
                dropped.append(first_player * PLAYER_STRIDE + agent)
        brains = {brain: BrainStep.join(steps) for brain, steps in sorted(parts.items())}
        return Step(brains, stats, restarted, dropped)

    def render(self) -> Array | None:
        return self._players[0].render()

    def close(self) -> None:
        _close_together(self._players)


def _close_together(players: Iterable[Env]) -> None:
    closers = [threading.Thread(target=player.close) for player in players]
    for closer in closers:
        closer.start()
    for closer in closers:
        closer.join()
