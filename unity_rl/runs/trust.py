"""Decides whether a run may do what its settings say. A run's folder may be a stranger's, so it has no say in that.

What the user has allowed is kept outside the run, as one empty file for each need of each run. The files are named by
a hash, so they hold none of the run's arguments, and runs that train side by side need no lock.
"""

import hashlib
import json
import logging
import os
import secrets
import shlex
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

from unity_rl import plugins
from unity_rl.errors import BadInputError
from unity_rl.files import STATE_VARIABLE, state_folder
from unity_rl.runs.file_times import was_trained_in_place
from unity_rl.runs.needs import FOR_RESUMING, Need, needs_of
from unity_rl.settings.config import Config

log = logging.getLogger(__name__)
_unsaved_marks: set[Path] = set()  # those that could not be written, and so last only as long as this process


def marks_folder() -> Path:
    return state_folder() / "trusted"


def _write_marks(marks: Iterable[Path]) -> OSError | None:
    """Write the marks, and return the failure if there is one."""
    missing = [mark for mark in marks if not os.path.isfile(mark)]  # noqa: PTH113 (Path raises if it may not look)
    try:
        for mark in missing:
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()
    except OSError as error:
        _unsaved_marks.update(missing)
        return error
    return None


def _is_marked(mark: Path) -> bool:
    return mark in _unsaved_marks or os.path.isfile(mark)  # noqa: PTH113


def _cannot_write(error: OSError) -> str:
    return f"Cannot write {marks_folder()}: {error.strerror}. Set {STATE_VARIABLE} to a folder that you can write."


class Trust:
    """What this user has allowed one run to do.

    `token` is the random name in the run's manifest, by which it is known after a move. It allows nothing by itself.
    A run without one is known by its path.
    """

    def __init__(self, run: Path, config: Config, token: str | None) -> None:
        self._run = run
        self._config = config
        self._token = token

    def refused(self, settings: Collection[str]) -> list[Need]:
        """Return the needs of those settings that the user has not allowed, and let the allowed plug-ins load."""
        if not self._token and was_trained_in_place(self._run):
            self._adopt()
        imports = [need for need in needs_of(self._config, self._run) if need.plugin]
        plugins.trust([need.plugin for need in imports if self._is_allowed(need)])
        refused = []
        for need in needs_of(self._config, self._run, settings):
            is_allowed = plugins.is_allowed(need.plugin) if need.plugin else self._is_allowed(need)
            if not is_allowed:
                refused.append(need)
        return refused

    def require(self, settings: Collection[str]) -> None:
        """Refuse the run unless all that those settings would do is allowed."""
        refused = self.refused(settings)
        if not refused:
            return
        command = ["unity-rl", "trust", str(self._run)]
        written = subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
        raise BadInputError(
            f"The run {self._run} asks for what you have not allowed it on this computer. It would:\n"
            + "".join(f"  {need.action}\n" for need in refused)
            + f"If you trust it with that, run: {written}\n"
            + f"Or decide for this command alone, with: {' '.join(dict.fromkeys(need.flag for need in refused))}"
        )

    def grant(self) -> list[Need]:
        """Allow all that the run's settings now ask for, and return that."""
        needs = needs_of(self._config, self._run)
        if error := _write_marks(self._marks(needs)):
            raise BadInputError(_cannot_write(error))
        return needs

    def remember_as_own(self) -> str | None:
        """Allow the settings that the user is training with, and return the token to store in the run.

        If nothing can be saved there is no token, so that the run is later judged by the times of its files.
        """
        # To import the script that trains would run it again, so that is never allowed unasked.
        needs = [need for need in self._training_needs() if not plugins.is_from_script(need.plugin)]
        self._token = self._token or secrets.token_hex(16)
        if error := _write_marks(self._marks(needs)):
            log.warning(f"{_cannot_write(error)} Until then, you may have to name this run's scene again with --env.")
            self._token = None
            _write_marks(self._marks(needs))
        return self._token

    def _adopt(self) -> None:
        """Remember a run that was trained here without a token, while its file times still show that."""
        # Its plug-ins may come from the script that trained it, which an import would run again.
        _write_marks(self._marks(need for need in self._training_needs() if not need.plugin))

    def _training_needs(self) -> list[Need]:
        """Return the needs but for run.results_dir, which a resumed run keeps although nobody has named it."""
        return needs_of(self._config, self._run, FOR_RESUMING)

    def _is_allowed(self, need: Need) -> bool:
        if not _is_marked(self._mark(need)):
            return False  # before looking for its code, since on Windows a path can name a server
        places = self._place_marks(need)
        return not places or any(map(_is_marked, places))

    def _marks(self, needs: Iterable[Need]) -> list[Path]:
        return [mark for need in needs for mark in (self._mark(need), *self._place_marks(need))]

    def _place_marks(self, need: Need) -> list[Path]:
        """Return the marks for where the need's code lies.

        Code is known by its path, which outlasts a rebuild, or by its file number, which outlasts a move.
        """
        code = need.find_code()
        if not code:
            return []
        status = code.stat()
        numbers = [f"{status.st_dev}:{status.st_ino}"] if status.st_ino else []  # some file systems have none
        return [self._mark(need, place) for place in (str(code.resolve()), *numbers)]

    def _mark(self, need: Need, place: str = "") -> Path:
        run = ("token", self._token) if self._token else ("path", str(self._run.resolve()))
        return marks_folder() / hashlib.sha256(json.dumps([*run, need.action, place]).encode()).hexdigest()
