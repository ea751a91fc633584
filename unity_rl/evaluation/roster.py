"""Follows who is playing in a scene, and the episode that each agent is in."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from unity_rl.evaluation.results import Ending, Referee
from unity_rl.experience.episodes import Episode
from unity_rl.experience.group_rewards import GroupEpisode, GroupRewards
from unity_rl.spec import BrainSpec, side_of
from unity_rl.steps import Actions, BrainStep, Records, Step, player_of

LENGTH_SLACK = 2  # one time limit gives lengths this far apart, since decisions follow the Academy's own counter
Arena = Literal["seat", "group", "player"]  # the part of a scene within which agents can meet


class Lineup(Protocol):
    """The exported models that play a scene's brains, such as a `Policy`, or a `Match` of two."""

    def is_scored(self, brain: str) -> bool: ...

    def act(self, step: Step) -> dict[str, Actions]: ...


@dataclass(eq=False)
class Seat:
    """One agent's place in a scene. An agent that comes back under a new id inherits it."""

    brain: str
    player: int
    lesson: int  # in force when its next episode was set up
    agent: int = 0  # who has it, or had it last
    group: int = 0
    left_at: int = 0  # the exchange at which it fell vacant
    was_reset: bool = False  # its next episode is only the rest of a round

    def arena(self, kind: Arena) -> Hashable:
        """Return a key that is equal for the seats in one arena of that kind."""
        if kind == "seat":
            return self
        return self.player, self.group if kind == "group" else 0


@dataclass(eq=False)
class LiveEpisode:
    """An episode as it is played."""

    seat: Seat
    agent: int
    group: int
    lesson: int
    began_at: int  # the exchange of its first decision
    is_whole: bool  # false if it began in the middle of a round
    total: float = 0.0
    length: int = 0
    timed_out: bool = False
    points: float | None = None  # from its match, once that has ended
    lineup: Lineup | None = None  # the exported models that play it now, if any do
    is_mixed: bool = False  # more than one policy has played it
    reward_parts: dict[str, float] = field(default_factory=dict)  # each one's sum so far, as for the events
    events: dict[str, float] = field(default_factory=dict)

    @property
    def is_training(self) -> bool:
        """Whether it says how the exploring policy does."""
        return self.is_whole and self.lineup is None and not self.is_mixed

    def so_far(self) -> Episode:
        return Episode(self.seat.brain, self.agent, self.total, self.length, dict(self.reward_parts), dict(self.events))


@dataclass
class Changes:
    """What one step did to the episodes, in the order in which it happened."""

    abandoned: list[LiveEpisode] = field(default_factory=list)
    ended: list[LiveEpisode] = field(default_factory=list)
    groups_ended: list[GroupEpisode] = field(default_factory=list)
    begun: list[LiveEpisode] = field(default_factory=list)
    handed_over: list[LiveEpisode] = field(default_factory=list)  # to another policy, in their middle


class EpisodeLengths:
    """What the episodes that have ended show about the scene."""

    def __init__(self) -> None:
        self.recent: deque[int] = deque(maxlen=100)
        self.time_limit = 0  # in decisions; 0 while none has shown
        self.ending_together = 0  # the greatest common divisor of how many agents have ended at once
        self.brains: set[str] = set()  # those of which an episode has ended
        self._longest = 0

    def add(self, ended: Sequence[LiveEpisode]) -> None:
        self.brains.update(episode.seat.brain for episode in ended)
        whole = [episode for episode in ended if episode.is_whole]
        for episode in whole:
            # A script with its own timer ends episodes without Unity's flag, but always at the same length.
            repeats_longest = abs(episode.length - self._longest) <= LENGTH_SLACK
            if episode.timed_out or repeats_longest:
                self.time_limit = max(self.time_limit, episode.length)
            self._longest = max(self._longest, episode.length)
            self.recent.append(episode.length)
        at_once = Counter(episode.seat.player for episode in whole)
        self.ending_together = math.gcd(self.ending_together, *at_once.values())

    @property
    def show_partners(self) -> bool:
        """Whether agents only ever end together, at lengths that vary, as two players of one ball do."""
        return self.ending_together > 1 and max(self.recent) - min(self.recent) > LENGTH_SLACK


class Roster:
    """The seats of a scene, and the episode in each. Give `update` every step, in order, from the launch on."""

    def __init__(self) -> None:
        self.playing: dict[str, dict[int, LiveEpisode]] = {}  # by brain and agent
        self.seats: dict[str, list[Seat]] = {}  # by brain
        self.changes = Changes()  # of the latest step
        self.lengths = EpisodeLengths()
        self.referee = Referee()
        self.exchanges = 0
        self.exchanges_without_new_brains = 0
        self.lesson = 0  # counts the changes of lesson
        self._group_rewards = GroupRewards()
        self._lesson_heard: dict[int, int] = {}  # by player
        self._vacant: dict[tuple[str, int], Seat] = {}  # by brain and the agent that had it last

    @property
    def seat_count(self) -> int:
        return sum(map(len, self.seats.values()))

    def episodes(self) -> list[LiveEpisode]:
        """Return all episodes that are under way."""
        return [episode for by_agent in self.playing.values() for episode in by_agent.values()]

    def roll_call(self, brains: Mapping[str, BrainSpec]) -> tuple[Step, Step]:
        """Return a step in which every seat's agent begins, with blank observations, and one in which they all end.

        A team's slots go by its members' ids. Whoever assigns them in the middle of play needs to see all members
        together first, or they would go by who happens to begin first.
        """
        arriving, leaving = {}, {}
        for brain, seats in self.seats.items():
            spec = brains[brain]
            blank = [np.zeros((len(seats), *sensor.shape), np.float32) for sensor in spec.sensors]
            records = Records.of(spec, [seat.agent for seat in seats], blank, groups=[seat.group for seat in seats])
            arriving[brain] = BrainStep(Records.empty(spec), records)
            leaving[brain] = BrainStep(records, Records.empty(spec))
        return Step(arriving), Step(leaving)

    def hand_over(self, episode: LiveEpisode, lineup: Lineup | None) -> None:
        """Let these models play the episode from its agent's next decision on. None hands it back to training."""
        if episode.lineup is not lineup and episode.began_at < self.exchanges:
            episode.is_mixed = True
            self.changes.handed_over.append(episode)
        episode.lineup = lineup

    def begin_lesson(self) -> None:
        """Note that the scene's parameters change. A player hears of it only after its next report."""
        self.lesson += 1

    def update(self, step: Step) -> Changes:
        """Take in the next step, and return which episodes it began, ended and abandoned."""
        self.exchanges += 1
        is_known = all(brain in self.seats or not len(part.decisions) for brain, part in step.brains.items())
        self.exchanges_without_new_brains = self.exchanges_without_new_brains + 1 if is_known else 0
        self.changes = changes = Changes(groups_ended=self._group_rewards.update(step).ended)
        if step.restarted or step.dropped:
            self._abandon(step)
        endings = []
        for brain, (terminals, _) in step.brains.items():
            if len(terminals):
                endings += self._take_terminals(brain, terminals)
        if changes.ended:
            self.lengths.add(changes.ended)
            self._judge(endings)
        for brain, (_, decisions) in step.brains.items():
            if len(decisions):
                self._take_decisions(brain, decisions)
        if any(heard != self.lesson for heard in self._lesson_heard.values()):
            self._note_lesson_heard(step)
        return changes

    def _note_lesson_heard(self, step: Step) -> None:
        """Note that each player that has reported in this step hears of the lesson with its answer."""
        for brain_step in step.brains.values():
            for records in brain_step:
                for agent in records.ids.tolist():
                    self._lesson_heard[player_of(agent)] = self.lesson

    def _abandon(self, step: Step) -> None:
        """Give up the episodes that this step abandons, and mark their seats.

        A reset restarts agents but not the scripts around them, so what follows it is only part of a round.
        """
        self._lesson_heard |= dict.fromkeys(step.restarted, self.lesson)
        for episode in self.episodes():
            if step.abandons(episode.agent):
                self._vacate(episode)
                episode.seat.was_reset = True
                self.changes.abandoned.append(episode)
        for seat in self._vacant.values():
            if seat.player in step.restarted:
                seat.was_reset = True

    def _vacate(self, episode: LiveEpisode) -> None:
        seat = episode.seat
        del self.playing[seat.brain][episode.agent]
        seat.lesson = self._lesson_heard[seat.player]
        seat.left_at = self.exchanges
        self._vacant[seat.brain, episode.agent] = seat

    def _add_parts_and_events(self, brain: str, records: Records) -> None:
        """Add the records' reward parts and events to the episodes that are under way."""
        if not (records.reward_parts or records.events):
            return
        playing = self.playing.get(brain, {})
        for row, agent in enumerate(records.ids.tolist()):
            if episode := playing.get(agent):
                records.reward_parts.add_row_to(row, episode.reward_parts)
                records.events.add_row_to(row, episode.events)

    def _take_terminals(self, brain: str, terminals: Records) -> list[Ending]:
        self._add_parts_and_events(brain, terminals)
        playing = self.playing.get(brain, {})
        endings = []
        rewards = (terminals.rewards.astype(float) + terminals.group_rewards).tolist()
        for agent, reward, timed_out in zip(terminals.ids.tolist(), rewards, terminals.truncated.tolist(), strict=True):
            if episode := playing.get(agent):  # a terminal with no action before it says nothing about the policy
                episode.total += reward
                episode.length += 1
                episode.timed_out = timed_out
                self._vacate(episode)
                self.changes.ended.append(episode)
                verdict = 0.0 if timed_out else reward
                endings.append(Ending(episode.seat.player, side_of(brain), verdict, episode.total))
        return endings

    def _judge(self, endings: Sequence[Ending]) -> None:
        """Give points for the matches that have ended. A member that dies while its group plays on gets none."""
        if len({side_of(brain) for brain in self.seats}) < 2:
            return
        undecided = {episode.seat.group for episode in self.episodes()} - {0}
        decided = {
            episode: ending
            for episode, ending in zip(self.changes.ended, endings, strict=True)
            if episode.seat.group not in undecided
        }
        for episode, points in zip(decided, self.referee.judge(list(decided.values())), strict=True):
            episode.points = points

    def _take_decisions(self, brain: str, decisions: Records) -> None:
        self._add_parts_and_events(brain, decisions)
        playing = self.playing.setdefault(brain, {})
        arrivals = {}  # the group of each agent that begins an episode
        rewards = (decisions.rewards.astype(float) + decisions.group_rewards).tolist()
        for agent, reward, group in zip(decisions.ids.tolist(), rewards, decisions.groups.tolist(), strict=True):
            if episode := playing.get(agent):
                episode.total += reward
                episode.length += 1
                episode.group = episode.seat.group = group
            else:  # a first decision's reward follows no action
                arrivals[agent] = group
        if not arrivals:
            return
        for agent, seat in self._seats_for(brain, arrivals).items():
            seat.agent = agent
            seat.group = arrivals[agent]
            playing[agent] = LiveEpisode(
                seat, agent, seat.group, seat.lesson, self.exchanges, is_whole=not seat.was_reset
            )
            seat.was_reset = False
            self.changes.begun.append(playing[agent])

    def _seats_for(self, brain: str, groups: Mapping[int, int]) -> dict[int, Seat]:
        """Find seats for arriving agents, whose groups are given. One that returns gets its own seat back."""
        seats = {agent: self._vacant.pop((brain, agent)) for agent in groups if (brain, agent) in self._vacant}
        if len(seats) == len(groups):
            return seats
        spare: dict[int, dict[int, deque[Seat]]] = defaultdict(lambda: defaultdict(deque))  # by player and group
        for seat in sorted(self._vacant.values(), key=lambda seat: (-seat.left_at, seat.agent)):
            if seat.brain == brain:
                spare[seat.player][seat.group].append(seat)
        for agent in sorted(groups.keys() - seats.keys()):
            player = player_of(agent)
            # A seat of the agent's own group is best, and any other in its player will do.
            queues = [queue for queue in (spare[player][groups[agent]], *spare[player].values()) if queue]
            if queues:
                seats[agent] = self._vacant.pop((brain, queues[0].popleft().agent))
            else:
                seats[agent] = Seat(brain, player, self._lesson_heard.setdefault(player, self.lesson))
                self.seats.setdefault(brain, []).append(seats[agent])
        return seats
