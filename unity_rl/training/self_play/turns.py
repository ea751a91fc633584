"""Self-play: one side learns at a time, and past policies play the others. The trainers only see fewer records."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from unity_rl.config import brains as routing
from unity_rl.evaluation.matches import Rotation
from unity_rl.evaluation.results import DRAW
from unity_rl.evaluation.roster import LiveEpisode, Roster
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.settings.config import Config
from unity_rl.spec import BrainSpec, behavior_of, side_of
from unity_rl.steps import Actions, Step
from unity_rl.training.self_play.opponents import OpponentPool
from unity_rl.training.step_counter import StepCounter
from unity_rl.training.team_trainer import TeamTrainer

log = logging.getLogger(__name__)
MOST_HISTORY = 10  # snapshots that a policy is scored against


def expected_points(rating: float, opponent: float) -> float:
    """Return the share of the points that Elo ratings predict for the first player."""
    return float(1 / (1 + 10 ** np.clip((opponent - rating) / 400, -30, 30)))


class SelfPlay:
    """Decides which side learns, plays the others from past policies, and rates them all.

    Without self-play in the settings it has no members, and passes every step on as it is.
    """

    def __init__(
        self,
        config: Config,
        brains: Mapping[str, BrainSpec],
        roster: Roster,
        counter: StepCounter,
        saved: Checkpoint | None,
    ) -> None:
        self.members: dict[str, OpponentPool] = {}  # by behaviour
        self.sides: dict[str, str] = {}  # by brain
        self._config = config
        self._brains = brains
        self._counter = counter
        self._saved = saved
        self._state: Mapping[str, Any] = saved.state.get("callbacks", {}).get("self_play", {}) if saved else {}
        self.turn: str | None = self._state.get("turn")  # the side that learns
        self._rng = np.random.default_rng(config.run.seed)
        if self._state:
            self._rng.bit_generator.state = self._state["rng"]
        self._roster = roster
        self.holds_turn = False  # while policies are being scored, since a new turn resets the scene
        self._described = 0  # how many brains there were when the sides were last logged
        self._results_in_turn = 0
        self.opposing: set[str] = set()  # the brains that opponents play
        self._opponents: dict[str, Policy] = {}  # by behaviour
        self._interrupted: list[int] = []  # agents whose side has just stopped learning, in mid-episode

    def add_members(self, trainers: Sequence[TeamTrainer]) -> None:
        """Give each new behaviour with self-play a pool of opponents. Call it whenever a brain has appeared."""
        for trainer in trainers:
            for behavior in trainer.team.role_of:
                settings = routing.run_settings_of(self._config, behavior).self_play
                if settings and behavior not in self.members:
                    self.members[behavior] = OpponentPool(behavior, trainer, settings, self._counter.done[behavior])
                    state = self._state.get("members", {}).get(behavior)
                    if self._saved and state:
                        self.members[behavior].restore(state, self._saved.opponent)
        self.sides = {brain: side_of(brain) for brain, spec in self._brains.items() if spec.behavior in self.members}
        if self.sides:
            self._give_turn(self.turn if self.turn in self.sides.values() else min(self.sides.values()))

    def describe(self, progress: float) -> None:
        """Say who plays whom, whenever that has changed. A lone team's opponent gets some time to appear."""
        if self._described == len(self.sides) or (len(set(self.sides.values())) == 1 and progress < 0.1):
            return
        self._described = len(self.sides)
        lineups = [" + ".join(self._brains_on(side)) for side in sorted(set(self.sides.values()))]
        if len(lineups) == 1:
            log.warning(
                f"self_play needs two teams that both have it, and so far there is only {lineups[0]}, which learns as "
                "usual. Give opposing agents different Team Ids in Behavior Parameters."
            )
        elif lineups:
            log.info(f"Self-play: {' against '.join(lineups)}. One team learns at a time.")
        learning = self._behaviors_on(self.turn)
        waiting = self._opponents.keys() - set(learning)
        turn_steps = min((self.members[behavior].given_turn or 0 for behavior in learning), default=0)
        run_steps = self._config.run.steps
        if waiting and not self._saved and run_steps and turn_steps >= run_steps:
            log.warning(
                f"{', '.join(sorted(waiting))} may never learn: lower self_play.team_change from {turn_steps:,}."
            )

    def _brains_on(self, side: str | None) -> list[str]:
        return sorted(brain for brain, brain_side in self.sides.items() if brain_side == side)

    def _behaviors_on(self, side: str | None) -> list[str]:
        return [behavior_of(brain) for brain in self._brains_on(side)]

    def _give_turn(self, side: str | None) -> None:
        self.turn = side
        self._results_in_turn = 0
        self.opposing = {brain for brain, brain_side in self.sides.items() if brain_side != side}
        self._opponents = {}
        for behavior in sorted(set(map(behavior_of, self.opposing))):
            self._swap(behavior)

    def _swap(self, behavior: str) -> None:
        member = self.members[behavior]
        models = member.swap(self._counter.done[behavior], str(self.turn), self._rng)
        if behavior not in self._opponents or self._opponents[behavior].models[behavior] is not models:
            self._opponents[behavior] = Policy(self._brains, {behavior: models}, [member.trainer.team], sample=True)

    def without_opponents(self, step: Step) -> Step:
        """Return the step as the trainers see it: without the brains that opponents play."""
        if not self.members:
            return step
        return dataclasses.replace(
            step.only(lambda brain: brain not in self.opposing), dropped=[*step.dropped, *self._interrupted]
        )

    def act(self, step: Step) -> dict[str, Actions]:
        """Return the opponents' actions."""
        actions: dict[str, Actions] = {}
        for behavior, policy in self._opponents.items():
            brains = {brain for brain in self.opposing if behavior_of(brain) == behavior}
            actions |= policy.act(step.only(brains.__contains__))
        return actions

    def observe(self, step: Step) -> None:
        """Rate the matches that ended, save and swap snapshots, and change sides, each when it is due."""
        self._interrupted = []
        if not self.opposing:
            return
        learning = self._brains_on(self.turn)
        results = [
            episode
            for episode in self._roster.changes.ended
            if episode.points is not None and episode.is_whole and episode.seat.brain in learning
        ]
        self._results_in_turn += len(results)
        for episode in results:
            if episode.is_training:
                self._rate(episode)
        for brain in self.opposing & step.brains.keys():
            self.members[behavior_of(brain)].played += len(step.brains[brain].decisions)
        for behavior, member in self.members.items():
            member.save_if_due(self._counter.done[behavior])
            if member.played >= member.swap_steps:
                self._swap(behavior)
        if not self.holds_turn:
            self._change_side_if_due()

    def _rate(self, episode: LiveEpisode) -> None:
        """Move the Elo ratings, with K = 1 as in mlagents-learn. A draw at the time limit moves none."""
        assert episode.points is not None
        learner = self.members[behavior_of(episode.seat.brain)]
        rivals = [self.members[name] for name in self._opponents]
        change = episode.points - expected_points(learner.rating, fmean(rival.chosen_rating for rival in rivals))
        if episode.timed_out and episode.points == DRAW:
            change = 0.0
        learner.rating += change
        for rival in rivals:
            rival.record(str(self.turn), 1 - episode.points, -change)

    def _change_side_if_due(self) -> None:
        done = self._counter.done
        learning = self._behaviors_on(self.turn)
        playing = [agent for brain in self._brains_on(self.turn) for agent in self._roster.playing.get(brain, ())]
        seen_results = self._results_in_turn >= len(playing)
        is_due = self._counter.share_done(learning) >= 1 or any(
            self.members[behavior].has_had_its_turn(done[behavior], seen_results) for behavior in learning
        )
        if not is_due:
            return
        for behavior in learning:
            self.members[behavior].turn_began_at = done[behavior]
        sides = sorted(set(self.sides.values()))
        position = sides.index(str(self.turn))
        others = sides[position + 1 :] + sides[:position]
        waiting = [side for side in others if self._counter.share_done(self._behaviors_on(side)) < 1]
        if waiting:
            self._interrupted = playing
            self._give_turn(waiting[0])

    def ratings(self) -> dict[str, float]:
        """Return the Elo ratings of the behaviours that have learnt."""
        return {name: member.rating for name, member in self.members.items() if member.trainer.algorithm.updates}

    def first_policy(self) -> Policy:
        """Return every member as it was at the start."""
        return self._as_opponent({behavior: member.first.models for behavior, member in self.members.items()})

    def history(self, best: Mapping[str, Sequence[Model]]) -> Rotation:
        """Return the members' snapshots and their best models so far, which play in turn."""
        pasts = {
            behavior: [member.first, *(snapshot for snapshot in member.pool if snapshot.steps != member.first.steps)]
            for behavior, member in self.members.items()
        }
        count = min(max(map(len, pasts.values())), MOST_HISTORY)
        chosen = [
            {behavior: past[index * len(past) // count].models for behavior, past in pasts.items()}
            for index in range(count)
        ]
        return Rotation([self._as_opponent(models) for models in (best, *chosen)])

    def _as_opponent(self, models: Mapping[str, Sequence[Model]]) -> Policy:
        """Return a policy that plays these models by sampling.

        An untrained policy's best guess may stand still, and a fixed one repeats one game.
        """
        return Policy(self._brains, models, [member.trainer.team for member in self.members.values()], sample=True)

    def files(self) -> dict[str, bytes]:
        return {name: data for member in self.members.values() for name, data in member.files().items()}

    def state(self) -> dict[str, Any]:
        members = {behavior: member.state() for behavior, member in self.members.items()}
        return {"turn": self.turn, "rng": self._rng.bit_generator.state, "members": members} if members else {}
