"""The suite's tasks, in their sets."""

from dataclasses import dataclass, field, replace

MADE_HERE = "python:benchmarks.suite.environments:"


@dataclass(frozen=True)
class Task:
    """One environment, how long to train in it, and the score to compare with."""

    name: str
    env: str  # as `--env` takes it; or `csharp:NAME`, a C# player that is trained over the wire
    steps: int  # joint steps, in each of which `agents` agents decide
    reference: float
    source: str  # of the reference
    random: float = 0.0  # where returns can be negative, shares count from random play's score
    episodes: int = 10  # of the final score
    settings: dict = field(default_factory=dict)
    target: float | None = None  # the return at which the run stops early
    agents: int = 1
    sums_returns: bool = False  # the score is the sum of the agents' returns, and not their mean
    statistic: str | None = None  # the scene's statistic that is the score, in place of the return
    against_script: str | None = None  # the behaviour that is judged, while the other side plays the scene's script
    counts_losses: bool = False  # the score is minus the share of those matches that the worse seat loses
    scoring_flags: tuple = ()  # for the C# player
    documented: tuple[float, float] | None = None  # the score and the trainer's seconds in release 0.2

    @property
    def is_csharp(self):
        return self.env.startswith("csharp:")

    def share(self, score):
        """Return the score as a share of the reference."""
        return (score - self.random) / (self.reference - self.random)


def copies(count, *args):
    """Return the settings for that many copies of a Gymnasium or PettingZoo environment, made with these arguments."""
    return {"env.num_envs": count, "env.args": args}


def body(name, reference, **more):
    return Task(name.lower(), f"gym:{name}-v4", 150_000, reference, "SimbaV2", settings=copies(10), **more)


def control(name, reference):
    """Describe a DeepMind Control task. In some, an episode scores all or nothing, so many are played."""
    settings = copies(10, f"name={name}")
    return Task(name, MADE_HERE + "Control", 100_000, reference, "SimbaV2", episodes=50, settings=settings)


def minatar(game, reference, source):
    settings = copies(10, f"game={game}")
    return Task(game, MADE_HERE + "minatar", 300_000, reference, source, episodes=100, settings=settings)


def scene(name, steps, reference, source, episodes, settings=None, **more):
    """Describe a built-in scene. It is simulated in the trainer's process, which gives the same steps as the wire."""
    settings = {"env.in_process": True, **(settings or {})}
    return Task(name, name, steps, reference, source, episodes=episodes, settings=settings, **more)


def csharp(name, steps, reference, source, episodes, **more):
    return Task(name, f"csharp:{name}", steps, reference, source, episodes=episodes, **more)


def team(name, env, steps, reference, source, agents, episodes, args=(), **more):
    return Task(
        name, env, steps, reference, source, episodes=episodes, settings=copies(10, *args), agents=agents, **more
    )


def foraging(name, steps, reference, agents):
    env, args = MADE_HERE + "foraging", [f"name=Foraging-{name}-v3"]
    return team(f"foraging-{name}", env, steps, reference, QMIX, agents, 600, args, sums_returns=True)


def as_documented(task, seconds):
    """Return a task whose reference is what release 0.2 scored."""
    return replace(task, documented=(task.reference, seconds))


SCRIPT = "its script"
OURS = "release 0.2"
OUR_SCRIPT = "suite/scripts.py"
QMIX = "QMIX at 2M steps"  # Papoudakis et al. 2021

# fmt: off
SETS = {
    "tune": [
        body("Hopper", 3132, documented=(3084, 262)),
        body("Ant", 5041, documented=(4052, 397)),
        body("Humanoid", 4645),
        control("walker-run", 764),
        control("finger-turn_hard", 640),
        control("cartpole-swingup_sparse", 438),
        minatar("breakout", 10, "release 0.2"),
        scene("ball", 200_000, 100, SCRIPT, 24, target=99, documented=(100, 10)),
        scene("grid", 100_000, 1, SCRIPT, 450, {"eval.episodes": 90}, target=0.96, statistic="Grid/Goal",
              documented=(0.994, 19)),
        scene("forage", 300_000, 24.3, SCRIPT, 100, documented=(21.9, 162)),
        scene("grid-sparse", 150_000, 1, SCRIPT, 480, statistic="Grid/Goal"),
        csharp("rays", 60_000, 16.7, SCRIPT, 48),
        csharp("tictactoe", 30_000, 0, "no losses", 2000, random=-0.585, settings={"agent.self_play": True},
               against_script="TicTacToe", counts_losses=True, documented=(-0.015, 65)),
        csharp("flappy", 100_000, 119, SCRIPT, 20, random=-0.6, scoring_flags=("--max-step", 5000)),
        csharp("arena", 300_000, 189, SCRIPT, 1500, random=-18, against_script="Marine"),
        csharp("racer", 150_000, 117.7, SCRIPT, 48),
        csharp("vault", 150_000, 2.87, SCRIPT, 200, random=-1.08),
        csharp("brigade", 150_000, 34.4, SCRIPT, 100, random=0.27),
        csharp("push", 150_000, 4.79, SCRIPT, 200, random=-0.973),
    ],
    "held-out": [
        body("HalfCheetah", 8305, documented=(6665, 327)),
        control("cheetah-run", 802),
        control("reacher-hard", 936),
        control("walker-walk", 959),
        minatar("asterix", 30.6, OUR_SCRIPT),
        csharp("lander", 150_000, 11.6, SCRIPT, 200, random=-5.57),
    ],
    "pixels": [
        Task("cartpole-swingup-pixels", MADE_HERE + "Control", 50_000, 477, "MR.Q",
             settings=copies(10, "name=cartpole-swingup", "pixels=84") | {"env.frame_stack": 3}),
    ],
    "documented": [
        as_documented(csharp("dungeon", 60_000, 0.63, OURS, 1000), 139),
        as_documented(scene("tennis", 60_000, 2.67, OURS, 100, statistic="Tennis/Better Agent"), 152),
        as_documented(scene("spread", 500_000, -11.35, OURS, 960, random=-25.1), 235),
        as_documented(scene("posts", 300_000, 0.78, OURS, 2000, statistic="Posts/Manned"), 147),
        as_documented(scene("signal", 500_000, 0.986, OURS, 480, statistic="Signal/Reached"), 227),
        as_documented(scene("herd", 200_000, 7.15, OURS, 480, statistic="Herd/Penned"), 115),
        as_documented(scene("arms", 100_000, 8.8, OURS, 100), 224),
        as_documented(scene("hallway", 60_000, 1, OURS, 480, {"agent.memory": {}}, statistic="Hallway/Right"), 72),
        as_documented(csharp("corners", 3000, 1, OURS, 1000), 61),
        as_documented(csharp("roller", 30_000, 0.96, OURS, 1000), 26),
        as_documented(csharp("pointer", 10_000, 0.95, OURS, 1000), 17),
        as_documented(Task("cartpole", "gym:CartPole-v1", 10_000, 500, OURS, episodes=20), 51),
        as_documented(Task("pendulum", "gym:Pendulum-v1", 20_000, -150, OURS, random=-1256, episodes=100), 63),
    ],
    "teams-tune": [
        foraging("8x8-2p-2f-coop", 500_000, 0.96, agents=2),
        foraging("10x10-3p-3f", 1_000_000, 0.84, agents=3),
        team("rware-tiny-4ag", "gym:rware:rware-tiny-4ag-v2", 1_000_000, 42, "MAPPO at 20M steps", 4, 80,
             sums_returns=True),
        team("mpe-spread", "pettingzoo:mpe2.simple_spread_v4", 200_000, -27.3, OUR_SCRIPT, 3, 900,
             random=-82.4, sums_returns=True),
        team("mpe-speaker-listener", "pettingzoo:mpe2.simple_speaker_listener_v4", 200_000, -16.0, OUR_SCRIPT, 2, 500,
             random=-82.1, sums_returns=True),
        Task("recall", MADE_HERE + "Recall", 15_000, 1, "no mistakes", random=1 / 9, episodes=500, agents=2,
             settings=copies(10) | {"agent.memory": {}}),
    ],
    "teams-held-out": [
        foraging("2s-8x8-2p-2f-coop", 500_000, 1.0, agents=2),
        team("pursuit", "pettingzoo:sisl/pursuit-v6", 50_000, 106, OUR_SCRIPT, 8, 80, random=-46.9),
        team("halfcheetah-2x3", MADE_HERE + "split_cheetah", 150_000, 6665, "one agent in release 0.2", 2, 20),
    ],
}
# fmt: on

TASKS = {task.name: task for tasks in SETS.values() for task in tasks}
