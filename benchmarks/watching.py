"""The share of a run's CPU time that the doctor and the history take: `python benchmarks/watching.py`."""

import tempfile
import time
from collections import Counter

import unity_rl
from unity_rl.training.callbacks.doctor import Doctor
from unity_rl.training.callbacks.history import History

spent = Counter()


def timed(kind, method):
    def call(*arguments):
        began = time.thread_time()
        method(*arguments)
        spent[kind.__name__] += time.thread_time() - began

    return call


if __name__ == "__main__":
    for kind in (Doctor, History):
        for name in ("on_update", "on_step", "on_evaluation"):
            setattr(kind, name, timed(kind, getattr(kind, name)))
    for scene, algo, steps in (("ball", None, None), ("grid", None, 10_000), ("arms", "ppo", 50_000)):
        with tempfile.TemporaryDirectory() as folder:
            spent.clear()
            began = time.thread_time()
            unity_rl.train(
                env=scene, algo=algo, steps=steps, results_dir=folder, settings={"run.threads": 1}, quiet=True
            )
            print(scene, {name: f"{own / (time.thread_time() - began):.1%}" for name, own in spent.items()}, flush=True)
