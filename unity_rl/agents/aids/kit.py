"""A team's aids together: they add to the rewards that it learns from, and learn after its updates."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.agents.aids.cloning import Cloning
from unity_rl.agents.aids.curiosity import Curiosity
from unity_rl.agents.aids.gail import GAIL
from unity_rl.agents.aids.rnd import RND
from unity_rl.agents.aids.signal import Signal
from unity_rl.config.aids import AidSettings
from unity_rl.config.algorithms import AgentSettings
from unity_rl.errors import BadInputError
from unity_rl.experience.decisions import Demonstrated, Played
from unity_rl.experience.streams import Streams
from unity_rl.experience.team import Team
from unity_rl.networks.actor import Actor
from unity_rl.spec import Array

Draw = Callable[[], tuple[Array, Array]]  # a batch of rows, and the rows that follow them
CHUNK = 1024  # decisions scored at once, which bounds the memory that images take


class Aids(nn.Module):
    """Each role has its own. With none asked for, this holds nothing and adds nothing to a checkpoint."""

    def __init__(
        self, team: Team, settings: AgentSettings, actors: Sequence[Actor], streams: Streams, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.settings = own = settings if isinstance(settings, AidSettings) else AidSettings()
        if not (own.extrinsic_strength or own.curiosity or own.rnd or own.gail or own.cloning):
            raise BadInputError(
                "agent.extrinsic_strength is 0, which leaves nothing to learn from. Raise it, or add agent.gail, "
                "agent.curiosity, agent.rnd or agent.cloning."
            )
        self._spans, self._streams = list(team.slots.values()), streams
        self._device = next(actors[0].parameters()).device
        self._imitators: dict[tuple[str, int], GAIL | Cloning] = {}  # idle until they are shown demonstrations
        self.signals: list[tuple[int, Signal]] = []  # those at work, each with its role
        self._clonings: list[Cloning] = []
        for role, actor in enumerate(actors):
            for name, kind, chosen in (("curiosity", Curiosity, own.curiosity), ("rnd", RND, own.rnd)):
                if chosen:
                    self.signals.append((role, kind(actor.spec, chosen)))
                    self.add_module(f"{name}{role}", self.signals[-1][1])
            if own.gail:
                self._imitators["gail", role] = GAIL(actor.spec, own.gail, rng)
            if own.cloning:
                self._imitators["cloning", role] = Cloning(actor, own.cloning, settings, rng)
        for (name, role), imitator in self._imitators.items():
            self.add_module(f"{name}{role}", imitator)

    @property
    def at_work(self) -> bool:
        return bool(self.signals or self._clonings)

    def show(self, name: str, role: int, demonstrated: Demonstrated) -> None:
        """Put that role's `gail` or `cloning` to work. A run that is only played needs no demonstrations."""
        imitator = self._imitators.pop((name, role))
        imitator.demonstrated = demonstrated
        if isinstance(imitator, GAIL):
            self.signals.append((role, imitator))
        else:
            self._clonings.append(imitator)

    @torch.no_grad()
    def bonus(self, rows: Array, following: Array, gamma: float, progress: float) -> Array:
        """What the signals pay each slot between each of these rows and the row that follows it."""
        bonus = np.zeros((len(rows), self._spans[-1].stop), np.float32)
        for role, signal in self.signals:
            if played := Played(self._streams, role, self._spans[role], rows, following):
                parts = (played.take(slice(at, at + CHUNK), self._device) for at in range(0, len(played), CHUNK))
                scores, ended = torch.cat([torch.cat([signal.score(part), part.ended]) for part in parts], 1)
                paid = signal.reward(scores, ended, gamma, progress).cpu().numpy()
                bonus[played.positions, self._spans[role].start + played.slots] += paid
        return bonus

    def learn(self, updates: int, draw: Draw, steps: int, progress: float) -> dict[str, Tensor]:
        """Follow that many updates of the algorithm. Returns the latest figures, as the mean over the roles."""
        latest: dict[nn.Module, dict[str, Tensor]] = {}
        for _ in range(updates if self.signals else 0):
            rows, following = draw()
            for role, signal in self.signals:
                if played := Played(self._streams, role, self._spans[role], rows, following):
                    latest[signal] = signal.update(played.take(slice(None), self._device))
        if own := self.settings.cloning:
            faded = 2 * progress if own.steps is None else steps / (own.steps or math.inf)
            batches = math.ceil(own.samples_per_update / own.batch_size) if own.samples_per_update else updates
            for cloning in self._clonings * batches if faded < 1 else ():
                latest[cloning] = {"Losses/Pretraining Loss": cloning.update(faded, self._device)}
        tags = {tag for figures in latest.values() for tag in figures}
        return {tag: torch.stack([each[tag] for each in latest.values() if tag in each]).mean() for tag in tags}
