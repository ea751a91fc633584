"""How the files of behaviours' models are named, told apart and written."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from unity_rl.errors import BadInputError
from unity_rl.files import checksummed, file_key, safe_name, unless_held, write_atomically
from unity_rl.spec import behavior_of


def slot_files(stem: str, count: int) -> list[str]:
    return [f"{stem}.onnx"] if count == 1 else [f"{stem}-{slot}.onnx" for slot in range(count)]


def model_files(counts: Mapping[str, int]) -> dict[str, list[str]]:
    """Return the names of each behaviour's model files.

    One whose file some system would take for that of an earlier one gets a checksum in its name.
    """
    files: dict[str, list[str]] = {}
    taken: set[str] = set()
    for behavior, count in counts.items():
        files[behavior] = slot_files(safe_name(behavior), count)
        name = behavior
        while not taken.isdisjoint(map(file_key, files[behavior])):
            name = checksummed(name)
            files[behavior] = slot_files(name, count)
        taken.update(map(file_key, files[behavior]))
    return files


def by_behavior(files: Sequence[Path]) -> dict[str, list[Path]]:
    """Group model files by behaviour. `Name-0.onnx`, `Name-1.onnx` and so on are the slots of one."""
    named: dict[str, list[Path]] = {}
    for file in sorted(files, key=lambda file: (len(file.stem), file.stem)):
        base = re.sub(r"-\d+$", "", file.stem)
        slotted = {f"{base}-0", f"{base}-1"} <= {other.stem for other in files}
        if not slotted and file.stem in named:
            raise BadInputError(f"Two models are named {file.name}. Give one for each behaviour, or use --against.")
        named.setdefault(behavior_of(base if slotted else file.stem), []).append(file)
    return named


def write_models(
    folder: Path,
    models: Mapping[str, Sequence[bytes]],
    remedy: str | None = None,
    files: Mapping[str, Sequence[str]] | None = None,
) -> list[Path]:
    """Write the models, and return the files that are now up to date.

    With a `remedy`, one that is held open gets only a warning.
    """
    written = []
    files = files or model_files({name: len(slot_models) for name, slot_models in models.items()})
    for name, slot_models in models.items():
        for file, data in zip(files[name], slot_models, strict=True):
            with unless_held(remedy) if remedy else contextlib.nullcontext():
                write_atomically(folder / file, data)
                written.append(folder / file)
    return written
