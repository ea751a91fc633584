"""Keeps a run's report.html fresh while it trains.

It plays nothing in the run's scene and draws none of its random numbers, so a seed learns the same with or without it.
"""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from unity_rl.errors import FileHeldError
from unity_rl.evaluation.gifs import ARENAS_NEED_POSES, record_run_gif
from unity_rl.evaluation.roster import LiveEpisode
from unity_rl.evaluation.scores import Sample
from unity_rl.evaluation.scoring import Scoring
from unity_rl.evaluation.studies.footage import Footage
from unity_rl.evaluation.studies.making import make_study
from unity_rl.evaluation.studies.study import Study, read_study, write_study
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.files import WarnOnFailure, write_atomically
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.pages.rendering import data_url
from unity_rl.pages.run_page import FINISHED_UPDATE, Picture, RunPage, RunState
from unity_rl.reporting.browser import open_in_browser
from unity_rl.reporting.plots import View
from unity_rl.runs.folder import PAGE_UPDATES
from unity_rl.runs.migrations import Json
from unity_rl.scenes import SCENES
from unity_rl.steps import Actions, Step
from unity_rl.training.callbacks.reporter import Reporter
from unity_rl.training.episode_history import Finished
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.runner import Callback, Runner, Scalars
from unity_rl.training.time_share import TimeShare

log = logging.getLogger(__name__)
# Each job has a share of the run's time to itself, so that a slow one cannot crowd out the others. But a scoring is
# noted to its end once that has begun, and the others then wait until all are within the whole share again.
WHOLE_SHARE = 0.015
NOTING_SHARE, STUDYING_SHARE, FILMING_SHARE, WRITING_SHARE = 0.003, 0.004, 0.003, 0.005
FIRST_STUDY_SECONDS, FIRST_FILM_SECONDS = 0.05, 0.2  # guesses, until one has been measured
LEAST_SECONDS_BETWEEN_PAGES = 2.0
FILM_DECISIONS, FILM_SIDE = 40, 320
OUT_OF_DATE = "The run's report.html is incomplete or out of date; nothing else is affected."


class _Witness:
    """Takes the footage of one scoring. It times that work, and a failure in it costs only the footage."""

    def __init__(
        self,
        candidate: Candidate,
        footage: Footage,
        time_share: TimeShare,
        warn_on_failure: WarnOnFailure,
        when_done: Callable[["_Witness"], None],
    ) -> None:
        self.step = candidate.step
        self.samples = candidate.samples
        self.files = candidate.files
        self.footage = footage
        self.study: Study | None = None  # once it has been made
        self._time_share = time_share
        self._when_done = when_done
        self._warn_on_failure = warn_on_failure
        self._has_failed = False

    def _note(self, note: Callable[..., None], *arguments: object) -> None:
        if not self._has_failed:
            with self._time_share, self._warn_on_failure:
                note(*arguments)
            self._has_failed = self._warn_on_failure.failure is not None

    def note_actions(self, step: Step, actions: Mapping[str, Actions]) -> None:
        self._note(self.footage.note_actions, step, actions)

    def note_endings(self, step: Step) -> None:
        self._note(self.footage.note_endings, step)

    def note_count(self, episode: LiveEpisode, first_exchange: int, sample: Sample) -> None:
        self._note(self.footage.note_count, episode, first_exchange, sample)

    def note_finish(self) -> None:
        if self.footage.counted and not self._has_failed:
            self._when_done(self)


class Page(Callback):
    """Writes the page as the run goes. It is also a context, whose end writes the last page however the run ends."""

    def __init__(self, runner: Runner, reporter: Reporter) -> None:
        super().__init__(runner)
        settings = self.group.config.eval
        self._reporter = reporter
        self._folder = runner.folder
        self._page = RunPage(
            self._folder, self._folder.path.name, View(settings.measure), -1 if settings.minimise else 1
        )
        whole = TimeShare(WHOLE_SHARE)
        self._noting = TimeShare(NOTING_SHARE, part_of=whole)
        self._studying = TimeShare(STUDYING_SHARE, FIRST_STUDY_SECONDS, whole)
        self._filming = TimeShare(FILMING_SHARE, FIRST_FILM_SECONDS, whole)
        self._writing = TimeShare(WRITING_SHARE, part_of=whole)
        self._witnesses: dict[tuple[int, bool], _Witness] = {}  # by the policies' step, and whether they sample
        self._latest: _Witness | None = None  # of the newest policies, in the form that was scored first
        self._filmed_step: int | None = None
        self._has_begun = False
        self._next_look = 0.0
        self._warn_on_failure = WarnOnFailure(OUT_OF_DATE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        has_failed = kind is not None and not issubclass(kind, KeyboardInterrupt)
        # The run's models are saved by now, so a Ctrl-C here has only the page to skip.
        with contextlib.suppress(KeyboardInterrupt):
            if self._folder.config_file.is_file():
                self._write_last_page(has_failed)

    def status(self) -> Json:
        return {"stopped_because": self.runner.stop_reason}

    def on_scoring_start(self, scoring: Scoring, candidate: Candidate, scene: TrackedEnv) -> None:
        may_be_the_last = self.runner.stop_reason or self.group.config.run.target_return is not None
        if self._noting.is_affordable or may_be_the_last:
            footage = Footage(scene.roster, scene.brains, scoring.lineup)
            scoring.witness = _Witness(candidate, footage, self._noting, self._warn_on_failure, self._keep)

    def _keep(self, witness: _Witness) -> None:
        self._witnesses[witness.step, witness.samples] = witness
        latest = self._latest if self._latest and self._latest.step >= witness.step else witness
        self._latest = self._witnesses[latest.step, latest.samples]
        # Footage is large, so it is kept only of policies that the page may yet show.
        wanted = (self._of_the_best, witness, self._latest)
        self._witnesses = {key: kept for key, kept in self._witnesses.items() if kept in wanted}

    @property
    def _of_the_best(self) -> _Witness | None:
        samples = any(trainer.best.samples for trainer in self.group.trainers if trainer.best)
        return self._witnesses.get((self._best_step, samples))

    @property
    def _best_step(self) -> int:
        return max((trainer.best.step for trainer in self.group.trainers if trainer.best), default=0)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        self._refresh_if_due()

    def on_scoring(self, scoring: Scoring) -> None:
        self._refresh_if_due()

    def _refresh_if_due(self) -> None:
        if time.monotonic() < self._next_look:
            return
        if not self._has_begun:
            self._write_first_page()
        elif self._writing.is_affordable:
            self._look_at_the_latest_policies()
            with self._writing:
                self._write_page_in_progress()
        self._next_look = time.monotonic() + self._seconds_to_next_page

    @property
    def _seconds_to_next_page(self) -> float:
        return max(self._writing.seconds_to_wait, LEAST_SECONDS_BETWEEN_PAGES)

    def _write_first_page(self) -> None:
        self._has_begun = True
        has_poses = any(part.decisions.poses is not None for part in self.runner.env.latest.brains.values())
        if self.group.config.gif.arenas and not has_poses:
            log.warning(ARENAS_NEED_POSES)
        with self._warn_on_failure:
            self._page.show_study(read_study(self._folder))  # a resumed run has one
        self._write_page_in_progress()
        if self.group.config.run.live:
            open_in_browser(self._folder.page)

    def _look_at_the_latest_policies(self) -> None:
        latest = self._latest
        if latest and not latest.study and self._studying.is_affordable:
            with self._studying, self._warn_on_failure:
                self._show_study(latest)
        if latest and latest.step != self._filmed_step and self._can_film and self._filming.is_affordable:
            self._filmed_step = latest.step
            with self._filming, self._warn_on_failure:
                self._film(latest)

    def _show_study(self, witness: _Witness) -> None:
        witness.study = witness.study or make_study(witness.footage, witness.step, witness.files, self.group.config)
        self._page.show_study(witness.study)
        write_study(self._folder, witness.study)

    @property
    def _can_film(self) -> bool:
        """Whether the run's own policies can play a copy of the scene in this process, and no GIFs are asked for."""
        config = self.group.config
        is_all_trained = all(spec.behavior in self.group.trained for spec in self.group.brains.values())
        is_plain_scene = config.env.path in SCENES and not config.env.args
        return is_plain_scene and is_all_trained and not (config.gif.sensor or config.gif.every_evaluation)

    def _film(self, witness: _Witness) -> None:
        """Film a few decisions of those policies, in a copy of a built-in scene."""
        group = self.group
        parameters = group.config.parameters_at(self.runner.status()["lessons"])
        config = group.config.replace(env={"parameters": parameters}, gif={"size": FILM_SIDE})
        teams = [trainer.team for trainer in group.trainers]
        # The group's own way to load models would seed ONNX Runtime anew, and so change what is sampled later.
        models = {behavior: [Model(data) for data in files] for behavior, files in witness.files.items()}
        policy = Policy(self.runner.env.brains, models, teams)
        with tempfile.TemporaryDirectory() as folder:
            film = Path(folder, "film.gif")
            record_run_gif(self.runner.env, policy, config, film, FILM_DECISIONS)
            caption = f"The policy of step {witness.step:,}, for up to {FILM_DECISIONS} decisions"
            self._page.latest_film = Picture(data_url(film.read_bytes(), "gif"), caption)

    def _state(self, has_failed: bool = False) -> RunState:
        bests = [trainer.best for trainer in self.group.trainers if trainer.best and not trainer.best.stale]
        return RunState(
            steps=self.group.steps,
            seconds=self._reporter.seconds,
            scores={brain: score for best in bests for brain, score in best.brains.items()},
            best_step=self._best_step,
            status=self.runner.status(),
            stopped_because=self.runner.stop_reason or "interrupted",
            has_failed=has_failed,
            share_done=self._reporter.progress.share_done,
        )

    def _write_page_in_progress(self) -> None:
        # On Windows, a file cannot be replaced in the moment in which a browser reads it. The next page will do.
        with self._warn_on_failure, contextlib.suppress(FileHeldError):
            page, update = self._page.in_progress(self._state(), self._seconds_to_next_page)
            # The update goes first: a resumed run's old one would have the new page load itself for ever.
            write_atomically(self._folder.path / PAGE_UPDATES, update.encode())
            write_atomically(self._folder.page, page.encode(errors="replace"))

    def _write_last_page(self, has_failed: bool) -> None:
        """Write the page with a study of the policies that are handed over, or else of the latest."""
        witness = self._of_the_best or self._latest
        if witness:
            with self._warn_on_failure:
                self._show_study(witness)
        with self._warn_on_failure:
            write_atomically(self._folder.page, self._page.finished(self._state(has_failed)).encode(errors="replace"))
            write_atomically(self._folder.path / PAGE_UPDATES, FINISHED_UPDATE.encode())
