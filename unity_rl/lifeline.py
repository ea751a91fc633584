"""Lets a helper process notice that its parent is gone: the pipe on its standard input closes, however that ends."""

import os
import threading
from collections.abc import Callable


def when_input_closes(react: Callable[[], object]) -> None:
    # On Windows, a thread that waits on standard input itself blocks the loading of libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        while os.read(pipe, 1024):
            pass
        react()

    threading.Thread(target=watch, daemon=True).start()
