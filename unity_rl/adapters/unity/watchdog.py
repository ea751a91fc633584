"""Runs a player, and ends it when the trainer is gone.

A script of the standard library alone. Its standard input is a pipe that only the trainer holds, so it reads the end
of the file however the trainer dies. It exits with the player's status, or 128 plus the signal that killed the player.
"""

import os
import signal
import subprocess
import sys
import threading

CANNOT_START = 126


def end_with_trainer(player_id: int) -> None:
    os.read(0, 1)
    subprocess.call(["taskkill", "/F", "/T", "/PID", str(player_id)])


def main() -> int:
    # A Ray worker kills its own children as it exits, so the watch is kept by a grandchild.
    if sys.platform != "win32" and os.fork() == 0:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)  # the group holds the watchdog, the player and its children
    try:
        player = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"The system cannot start {sys.argv[1]}: {error.strerror}. Is it built for this platform?")
        return CANNOT_START
    if sys.platform == "win32":
        threading.Thread(target=end_with_trainer, args=[player.pid], daemon=True).start()
    status = player.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
