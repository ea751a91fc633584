"""An environment whose episodes are followed, so that exported models can play and be scored in it as it runs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.styles import ChooseStyles, StyleSetter
from unity_rl.evaluation.roster import Lineup, Roster
from unity_rl.evaluation.scores import Tally
from unity_rl.evaluation.scoring import Horizons, Scoring, ScoringPlan
from unity_rl.spec import Array, Parameters
from unity_rl.steps import Actions, BrainStep, Step


class Answers(NamedTuple):
    """The exported models' actions for one brain."""

    rows: Array  # true for the decisions that they answer
    actions: Actions  # with a row for every decision; the other rows are zeros


class TrackedEnv(Env):
    """An environment that follows each agent's episode, and which policy plays it.

    Nothing here resets the scene: games do not expect it, and a reset answers waiting agents with zeros.
    """

    def __init__(self, env: Env) -> None:
        self.inner = env
        self.brains = env.brains
        self.recording = env.recording
        self.roster = Roster()
        self.latest = Step({})  # the step that waits for its actions
        self.scoring: Scoring | None = None
        self.exported_decisions = 0
        self.has_sent_stats = False
        self._lineups: list[Lineup] = []  # those that play some agent
        self._styles: StyleSetter | None = None

    def reset(self) -> Step:
        self.inner.recording = self.recording
        step = self.inner.reset()
        self.brains = self.inner.brains
        return self._track(step)

    def send(self, actions: Mapping[str, Actions]) -> None:
        self.inner.send(actions)
        if self.scoring:
            self.scoring.note_actions(self.latest, actions, self.brains)

    def receive(self) -> Step:
        self.inner.recording = self.recording
        return self._track(self.inner.receive())

    def set_parameters(self, parameters: Parameters) -> None:
        self.inner.set_parameters(parameters)

    def render(self) -> Array | None:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()

    def set_styles(self, choose: ChooseStyles) -> None:
        """Let `choose` set the agents' style dials from the latest step on, also in the episodes under way."""
        self._styles = StyleSetter(choose)
        self.latest = self._styles.applied_to(self.latest, self.brains)

    def _track(self, step: Step) -> Step:
        if self._styles:
            step = self._styles.applied_to(step, self.brains)
        self.latest = step
        if step.stats:
            self.has_sent_stats = True
        changes = self.roster.update(step)
        if self.scoring:
            self.scoring.update(step, changes)
        return step

    def begin_scoring(self, lineup: Lineup, plan: ScoringPlan) -> Scoring:
        """Begin to score the lineup. From now on, agents change to it as their episodes begin."""
        self._introduce(lineup)
        self.scoring = Scoring(self.roster, lineup, plan)
        return self.scoring

    def _introduce(self, lineup: Lineup) -> None:
        """Show a new lineup every agent at once, so that it gives a team's members their slots."""
        if lineup not in self._lineups:
            self._lineups.append(lineup)
            for step in self.roster.roll_call(self.brains):
                lineup.act(step)

    def exported_answers(self, horizons: Horizons) -> dict[str, Answers]:
        """Answer the latest step for the agents that exported models play. Call it once for each step.

        Once a scoring is over, an agent goes back to training at its episode's end, or at once if that episode has
        outlasted the horizon.
        """
        if not self._lineups:
            return {}
        for episode in self.roster.episodes():
            if horizons.is_outlasted_by(episode) and not self._is_being_scored(episode.lineup):
                self.roster.hand_over(episode, None)
        if self.scoring:
            self.scoring.begin_episodes(self.latest)
        answers: dict[str, Answers] = {}
        for lineup in self._lineups:
            self._answer(lineup, answers)
        playing = {id(episode.lineup) for episode in self.roster.episodes()}
        self._lineups = [lineup for lineup in self._lineups if id(lineup) in playing or self._is_being_scored(lineup)]
        return answers

    def _is_being_scored(self, lineup: Lineup | None) -> bool:
        return self.scoring is not None and self.scoring.lineup is lineup

    def _answer(self, lineup: Lineup, answers: dict[str, Answers]) -> None:
        """Add one lineup's actions to `answers`. It sees only its own agents."""
        ended = [episode.agent for episode in self.roster.changes.ended if episode.lineup is lineup]
        brain_steps, rows = {}, {}
        for brain, (terminals, decisions) in self.latest.brains.items():
            playing = self.roster.playing.get(brain, {})
            rows[brain] = np.array([playing[agent].lineup is lineup for agent in decisions.ids.tolist()], bool)
            brain_steps[brain] = BrainStep(
                terminals.take(np.isin(terminals.ids, ended)) if len(terminals) else terminals,
                decisions if rows[brain].all() else decisions.take(rows[brain]),
            )
        step = replace(self.latest, brains=brain_steps)
        for brain, actions in lineup.act(step).items():
            if brain not in answers:
                count = len(rows[brain])
                answers[brain] = Answers(np.zeros(count, bool), Actions.zeros(self.brains[brain].actions, count))
            answers[brain].rows[rows[brain]] = True
            answers[brain].actions.put(rows[brain], actions)
        self.exported_decisions += step.decision_count
        if self.scoring and self.scoring.lineup is lineup:
            self.scoring.decisions += step.decision_count

    def all_actions(self, lineup: Lineup) -> dict[str, Actions]:
        """Let the lineup take over every agent, and answer the latest step. Call it once for each step."""
        self._introduce(lineup)
        self._lineups = [lineup]
        for episode in self.roster.episodes():
            self.roster.hand_over(episode, lineup)
        self.exported_decisions += self.latest.decision_count
        if self.scoring:
            self.scoring.begin_episodes(self.latest)
            self.scoring.decisions += self.latest.decision_count
        return lineup.act(self.latest)

    def release_agents(self) -> None:
        """Hand every agent back to training at once."""
        for episode in self.roster.episodes():
            self.roster.hand_over(episode, None)
        self._lineups = []
        self.exported_decisions = 0

    def finish_scoring(self, watch: Callable[[Scoring], None] = lambda _: None) -> Tally:
        """Let the lineup that is being scored play every agent until it is done. Ctrl-C gives what there is so far."""
        scoring = self.scoring
        assert scoring
        try:
            while not scoring.is_over:
                watch(scoring)
                self.step(self.all_actions(scoring.lineup))
        except KeyboardInterrupt:
            return scoring.tally(interrupted=True)
        finally:
            self.scoring = None
        if scoring.witness:
            scoring.witness.note_finish()
        return scoring.tally()

    def score(self, lineup: Lineup, plan: ScoringPlan, watch: Callable[[Scoring], None] = lambda _: None) -> Tally:
        """Score the lineup with every agent. `watch` is called before each step, to show progress."""
        self.begin_scoring(lineup, plan)
        return self.finish_scoring(watch)


def tracked(env: Env, recording: bool = False) -> TrackedEnv:
    """Start a scene that has just been launched. This is the one reset that Unity needs."""
    env.recording = recording
    scene = TrackedEnv(env)
    scene.reset()
    return scene
