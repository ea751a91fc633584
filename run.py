"""Set up `.venv` and run unity-rl in it: `python run.py train`, `python run.py test`, `python run.py setup`."""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "installed.sha256"


def extras_for(arguments: list[str]) -> set[str]:
    """Ray and the development tools are large, so they wait until they are needed."""
    if arguments[:1] in (["test"], ["setup"]):
        return {"gym", "dev", "ray"} if sys.platform == "linux" else {"gym", "dev"}  # the Ray tests need Linux
    return {"gym", "ray"} if any(word.startswith(("--ray", "env.ray=")) for word in arguments) else {"gym"}


def install(extras: set[str]) -> None:
    """Install the project, unless these very requirements are installed already."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("setup.cfg", "constraints.txt"))
    wanted = hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()
    stamp = STAMP.read_text().split() if PYTHON.exists() and STAMP.exists() else []
    installed = set(stamp[1:]) if stamp[:1] == [wanted] else set()
    if extras <= installed:
        return
    print(f"Installing unity-rl into {VENV}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, clear=True)
    project = f".[{','.join(sorted(extras))}]"
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", project]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed. Mend what pip reports above, or delete .venv, and run this again.")
    STAMP.write_text(" ".join([wanted, *sorted(extras | installed)]))


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (whatever Python the user has starts this file)
        sys.exit(f"unity-rl needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    install(extras_for(arguments))
    if arguments == ["setup"]:
        return 0
    if arguments[:1] == ["test"]:
        return subprocess.call([str(PYTHON), "-m", "pytest", "-n", "2", *arguments[1:]], cwd=ROOT)
    command = [str(PYTHON), "-m", "unity_rl", *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)  # signals then reach the trainer itself
    signal.signal(signal.SIGINT, lambda *_: None)  # the trainer gets Ctrl-C too, and needs time to save
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
