"""Notices agents that are gone without having ended their episodes."""

from unity_rl.spec import Step

REPLACED_AFTER, GONE_AFTER, SLACK = 20, 1000, 4  # exchanges, and a multiple of the longest silence that has ended
REMEMBERED = 10_000


class _Brain:
    def __init__(self) -> None:
        self.heard_at: dict[int, int] = {}  # by playing agent
        self.let_go: dict[int, int] = {}
        self.longest_silence = self.newcomer_at = 0


class Vanishing:
    """For one player. An agent may decide on demand, so it is let go early only once another has arrived."""

    def __init__(self) -> None:
        self._brains: dict[str, _Brain] = {}
        self._clock = 0

    def update(self, step: Step) -> list[int]:
        """Give it every step. Returns the agents to let go."""
        self._clock = now = self._clock + 1
        for own in self._brains.values() if step.restarted else ():
            own.heard_at.clear()
            own.let_go.clear()
        for brain, (terminals, decisions) in step.brains.items():
            own = self._brains.get(brain) or self._brains.setdefault(brain, _Brain())
            ending, deciding = terminals.ids.tolist(), decisions.ids.tolist()
            times = set(map(own.heard_at.get, ending + deciding))
            if None in times:
                returning = [own.let_go.pop(agent) for agent in ending + deciding if agent in own.let_go]
                times, own.newcomer_at = {*times, *returning}, now
            own.longest_silence = max(own.longest_silence, now - min(filter(None, times), default=now))
            for agent in ending:
                own.heard_at.pop(agent, None)
            own.heard_at.update(dict.fromkeys(deciding, now))
        return [agent for own in self._brains.values() for agent in self._overdue(own)] if now % 5 == 0 else []

    def _overdue(self, own: _Brain) -> list[int]:
        replaced, gone = (
            self._clock - max(least, SLACK * own.longest_silence) for least in (REPLACED_AFTER, GONE_AFTER)
        )
        overdue = [agent for agent, at in own.heard_at.items() if at < gone or at < min(replaced, own.newcomer_at)]
        if len(own.let_go) > REMEMBERED:
            own.let_go.clear()
        own.let_go |= {agent: own.heard_at.pop(agent) for agent in overdue}
        return overdue
