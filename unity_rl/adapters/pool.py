"""Several players as one environment, with failed ones replaced."""

import dataclasses
import logging
import threading
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.vanishing import Vanishing
from unity_rl.errors import BadInputError, PlayerError, RunError
from unity_rl.spec import PLAYER_STRIDE, Actions, Array, BrainStep, Parameter, Parameters, Records, Step

log = logging.getLogger(__name__)
POLL_SECONDS = 0.1


def _shifted(records: Records, player: int) -> Records:
    if not player or not len(records):
        return records
    offset = player * PLAYER_STRIDE
    groups = np.where(records.groups != 0, records.groups + offset, 0)
    return dataclasses.replace(records, ids=records.ids + offset, groups=groups)


class Pool(Env):
    """A step holds the agents of every player that is ready, so nobody waits for the slowest."""

    def __init__(self, launch: Callable[[int, int], Env], size: int, max_restarts: float, width: int = 1) -> None:
        """`launch` takes the player's number and how many players were launched before it.

        In a pool of pools, `width` is the most players that each of them holds.
        """
        self.brains = {}
        self.description = ""
        self.restarts = 0
        self.on_fault: Callable[[], None] = lambda: None
        self._launch, self._size, self._max_restarts, self._width = launch, size, max_restarts, width
        self._parameters: dict[str, Parameter] = {}
        self._woken = threading.Event()
        self._waiting: dict[int, Step] = {}  # the players that wait for actions, with what they reported
        self._proven: set[int] = set()  # the places where a player has worked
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
                self._ask(number, self._players[number].reset)
        return self._merged()

    def send(self, actions: Mapping[str, Actions]) -> None:
        sent = dict.fromkeys(actions, 0)
        for number, step in self._waiting.items():
            own = {}
            for brain, (_, decisions) in step.brains.items():
                if len(decisions):
                    own[brain] = actions[brain].take(slice(sent[brain], sent[brain] + len(decisions)))
                    sent[brain] += len(decisions)
            self._players[number].send(own)
        self._waiting = {}

    def receive(self) -> Step:
        while not self._waiting:
            self._woken.clear()
            ready = [number for number, player in enumerate(self._players) if self._size == 1 or player.ready()]
            for number in ready:
                self._ask(number, self._players[number].receive)
            if not ready:
                self._woken.wait(POLL_SECONDS)
        return self._merged()

    def _ask(self, number: int, question: Callable[[], Step]) -> None:
        self._players[number].recording = self.recording
        try:
            self._waiting[number] = self._with_vanished(number, question())
        except PlayerError as fault:
            self._replace(number, fault)
        else:
            self._proven.add(number)
            self._learn_brains(self._players[number])

    def _with_vanished(self, number: int, step: Step) -> Step:
        vanished = self._vanishing[number].update(step)
        return dataclasses.replace(step, dropped=vanished) if vanished else step

    def _replace(self, number: int, fault: PlayerError) -> None:
        self._players[number].close()
        if number not in self._proven:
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
        if self._size == 1:
            return self._waiting[0]
        parts: dict[str, list[BrainStep]] = {}
        for number, step in self._waiting.items():
            first = number * self._width
            for brain, (terminals, decisions) in step.brains.items():
                parts.setdefault(brain, []).append(BrainStep(_shifted(terminals, first), _shifted(decisions, first)))
        return Step(
            {brain: BrainStep.join(steps) for brain, steps in sorted(parts.items())},
            [stat for step in self._waiting.values() for stat in step.stats],
            [number * self._width + own for number, step in self._waiting.items() for own in step.restarted],
            [
                number * self._width * PLAYER_STRIDE + own
                for number, step in self._waiting.items()
                for own in step.dropped
            ],
        )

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
