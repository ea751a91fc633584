"""The main job on Unity's own code, with no settings: `python -m benchmarks.unity_roller`. It needs ../shared."""

import tempfile

import unity_rl
from tests import csharp

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        player = csharp.build("roller", folder)
        for seed in (1, 2, 3):
            run = unity_rl.train(env=player, steps=30_000, seed=seed, results_dir=folder, quiet=True)
            (score,) = csharp.score_in_unity(player, "--model", run.models[0], episodes=1000).values()
            print(f"seed {seed}: {score} in Unity's model runner, after {run.seconds:.0f} s", flush=True)
