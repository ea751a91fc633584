"""Writes files so that a crash leaves the old one or the new one, and names them safely."""

import contextlib
import logging
import os
import re
import time
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from unity_rl.errors import FileHeldError

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]
STATE_VARIABLE = "UNITY_RL_STATE_DIR"
RETRY_SECONDS = (0.02, 0.1, 0.3, 0.6, 0)  # a virus scanner or an indexer lets go within moments
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file under a temporary name and then rename it, so that a crash never leaves half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        if partial.is_symlink():  # in someone else's run, it could lead to any file of the user's
            partial.unlink()
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        with contextlib.suppress(PermissionError):
            partial.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file over its target, and try again for a moment if another program holds either open."""
    for pause in RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    raise FileHeldError(
        f"{target} cannot be written: another program holds it open, or it is read-only. Close it there."
    )


def remove(folder: Path, patterns: Iterable[str], quiet: bool = False) -> None:
    """Delete the files that match, and then the folders that this leaves empty. Links to folders are not followed."""
    matches = {path for pattern in patterns for path in folder.glob(pattern)}
    for path in matches:
        parents = [folder / parent for parent in path.relative_to(folder).parents[:-1]]
        if path.is_dir() or any(parent.is_symlink() for parent in parents):
            continue
        try:
            path.unlink(missing_ok=True)
        except PermissionError:
            log.log(
                logging.DEBUG if quiet else logging.WARNING,
                f"{path} could not be removed: another program holds it open.",
            )
        with contextlib.suppress(OSError):
            for parent in parents:
                parent.rmdir()


class WarnOnFailure:
    """A context that turns a failure into a warning, for work that a run can go on without. Each cause is told once."""

    def __init__(self, consequence: str) -> None:
        self._consequence = consequence
        self._causes_told: set[str] = set()
        self.failure: Exception | None = None  # of the latest try

    def __enter__(self) -> None:
        self.failure = None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.failure = error
        cause = str(error).rstrip(".") or type(error).__name__
        cause_without_numbers = re.sub(r"\d+", "", getattr(error, "strerror", None) or cause)
        if cause_without_numbers not in self._causes_told:
            self._causes_told.add(cause_without_numbers)
            log.warning(f"{cause}. {self._consequence}")
        return True


@contextlib.contextmanager
def unless_held(remedy: str = "The next save tries again.") -> Iterator[None]:
    """Only warn if another program holds the file open. Use it around a write that a run can go on without."""
    try:
        yield
    except FileHeldError as error:
        log.warning(f"{error} {remedy}")


def sync_folder(path: Path) -> None:
    """Make the folder's renames last through a power cut. Windows cannot open a folder, and journals them itself."""
    if os.name != "nt" and path.is_dir():
        descriptor = os.open(path, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some network file systems refuse
            os.fsync(descriptor)
        os.close(descriptor)


def safe_name(name: str) -> str:
    """Return a file name that every system takes. A name that had to change gets a checksum, so that none collide."""
    plain = re.sub(r'[<>:"/\\|?*\x00-\x1f\x7f]', "_", name).strip(". ").encode()[:150].decode(errors="ignore")
    if plain == name and name and not _RESERVED_ON_WINDOWS.fullmatch(name):
        return name
    return f"{plain.replace('.', '_')}-{zlib.crc32(name.encode()):08x}"


def file_key(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS takes for one file."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).upper().casefold())


def checksummed(name: str) -> str:
    """Return a safe file name that ends in a checksum, for names that would otherwise share a file."""
    return f"{safe_name(name)}-{zlib.crc32(name.encode()):08x}"


def state_folder() -> Path:
    """Return the folder for what is known of this user's machine, apart from any run."""
    return user_path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_dir("unity-rl", appauthor=False))


def user_path(text: PathLike) -> Path:
    """Read a path as people write it: with `~`, and perhaps with Windows separators on another system."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if "\\" in str(text) and not os.path.lexists(path):
        return user_path(str(text).replace("\\", "/"))
    return path
