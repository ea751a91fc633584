"""Notices agents that are gone without having ended their episodes."""

from unity_rl.steps import Step

# Exchanges of silence after which an agent is let go.
REPLACED_AFTER = 20  # where all decide together, and a newcomer has come with no place free for it
REPLACED_ON_DEMAND_AFTER = 1000  # the same, where agents decide at their own pace
GONE_AFTER = 10_000  # with no such newcomer; over three minutes of game time
SLACK = 4  # each is at least this many times the longest silence that has ended
REMEMBERED = 10_000  # agents that were let go, in case they come back
CHECK_EVERY = 5  # exchanges


class _Brain:
    """When one brain's agents were last heard from. Times count the player's exchanges."""

    def __init__(self) -> None:
        self.heard_at: dict[int, int] = {}  # by playing agent
        self.let_go: dict[int, int] = {}  # the same, for the agents that were given up
        self.longest_silence = 0
        self.decided_at = 0  # the latest exchange in which any agent decided
        self.decides_on_demand = False
        self.free_places = 0  # left by agents whose episodes ended
        self.surplus_at = 0  # the latest exchange in which a newcomer found no free place


class Vanishing:
    """Finds the vanished agents of one player.

    Silence alone says little, since an agent may wait for its turn or for a throw to land.
    """

    def __init__(self) -> None:
        self._brains: dict[str, _Brain] = {}
        self._clock = 0

    def update(self, step: Step) -> list[int]:
        """Take the player's next step, and return the agents to let go. It must see every step."""
        self._clock += 1
        if step.restarted:
            for brain in self._brains.values():
                brain.free_places += len(brain.heard_at)
                brain.heard_at.clear()
                brain.let_go.clear()
        for name, (terminals, decisions) in step.brains.items():
            if name not in self._brains:
                self._brains[name] = _Brain()
            self._note_reports(self._brains[name], terminals.ids.tolist(), decisions.ids.tolist())
        if self._clock % CHECK_EVERY:
            return []
        return [agent for brain in self._brains.values() for agent in self._let_go_of_overdue(brain)]

    def _note_reports(self, brain: _Brain, ending: list[int], deciding: list[int]) -> None:
        if brain.let_go:
            for agent in brain.let_go.keys() & {*ending, *deciding}:  # it has come back after all
                brain.heard_at[agent] = brain.let_go.pop(agent)
        # The oldest of these agents' previous reports. A newcomer has none.
        earliest = min(filter(None, map(brain.heard_at.get, ending + deciding)), default=self._clock)
        brain.longest_silence = max(brain.longest_silence, self._clock - earliest)
        if earliest < brain.decided_at:  # one of them sat out while others decided
            brain.decides_on_demand = True
        playing = len(brain.heard_at)
        for agent in ending:
            brain.heard_at.pop(agent, None)
        brain.heard_at.update(dict.fromkeys(deciding, self._clock))
        brain.free_places += playing - len(brain.heard_at)
        if brain.free_places < 0:
            brain.free_places = 0
            brain.surplus_at = self._clock
        if deciding:
            brain.decided_at = self._clock

    def _let_go_of_overdue(self, brain: _Brain) -> list[int]:
        patience = REPLACED_ON_DEMAND_AFTER if brain.decides_on_demand else REPLACED_AFTER
        least_silence = SLACK * brain.longest_silence
        replaced_before = min(self._clock - max(patience, least_silence), brain.surplus_at)
        gone_before = self._clock - max(GONE_AFTER, least_silence)
        cutoff = max(replaced_before, gone_before)
        overdue = [agent for agent, heard_at in brain.heard_at.items() if heard_at < cutoff]
        if len(brain.let_go) > REMEMBERED:
            brain.let_go.clear()
        brain.let_go |= {agent: brain.heard_at.pop(agent) for agent in overdue}
        return overdue
