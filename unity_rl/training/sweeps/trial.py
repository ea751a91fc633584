"""One trial, as a program. It stops and saves when its standard input closes, however the sweep ends."""

import _thread
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from unity_rl.errors import UnityRLError
from unity_rl.training.sweeps.folder import SweepFolder, Trial


def _interrupt_at_end_of(pipe: int) -> None:
    os.read(pipe, 1)
    _thread.interrupt_main()


def main(sweep: str, variant: str, seed: str) -> None:
    trial = Trial(Path(sweep), next(v for v in SweepFolder(Path(sweep)).variants() if v.name == variant), int(seed))
    # On Windows, a thread that waits on standard input itself blocks the loading of libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    try:
        threading.Thread(target=_interrupt_at_end_of, args=[pipe], daemon=True).start()
        from unity_rl.training.train import train

        place = {"run.id": trial.name, "run.results_dir": sweep}
        run = train(trial.variant.config, seed=trial.seed, settings=place, resume=trial.run.path.exists())
        if run.stopped_because != "interrupted":
            trial.mark("done")
    except KeyboardInterrupt:
        pass
    except Exception as error:
        traceback.print_exc()
        trial.mark("failed", str(error) if isinstance(error, UnityRLError) else repr(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
