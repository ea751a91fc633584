"""No settings but --steps, on Unity's own code: `python -m benchmarks.unity_scenes [SCENE...]`. It needs ../shared."""

import argparse
import tempfile
import time

import unity_rl
from tests import csharp

STEPS = {"roller": 30_000, "corners": 3000, "pointer": 10_000}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for scene in options.scenes:
            player = csharp.build(scene, folder)
            for seed in options.seeds:
                began = time.process_time()
                run = unity_rl.train(env=player, steps=STEPS[scene], seed=seed, results_dir=folder, quiet=True)
                seconds = time.process_time() - began
                (score,) = csharp.score_in_unity(player, "--model", run.models[0], episodes=1000).values()
                print(f"{scene} seed {seed}: {score} in Unity's model runner, {seconds:.0f} CPU s", flush=True)
