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
EXTRAS = "gym,ray,dev" if sys.platform == "linux" else "gym,dev"  # Ray lacks wheels for some Pythons elsewhere


def install() -> None:
    """Install the project, unless these very requirements are installed already."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("setup.cfg", "constraints.txt"))
    wanted = hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted:
        return
    print(f"Installing unity-rl into {VENV}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, clear=True)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", f".[{EXTRAS}]"]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed. Mend what pip reports above, or delete .venv, and run this again.")
    STAMP.write_text(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (whatever Python the user has starts this file)
        sys.exit(f"unity-rl needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    install()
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
