"""Records what each of a policy's models sees, does and earns as a scene is played."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unity_rl.errors import BadInputError
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.experience.team import Team
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions, Records, Step, policy_inputs

MOST_BYTES = 2**29  # of all models' examples together; the oldest make room


@dataclass(frozen=True)
class Cast:
    """The model files that play a scene, by behaviour: one, or one for each slot."""

    trained: Mapping[str, Sequence[bytes]]
    frozen: Mapping[str, Sequence[bytes]]  # those that the run played without training them
    teams: Sequence[Team]

    def models(self) -> dict[str, list[Model]]:
        files = {**self.frozen, **self.trained}
        return {behavior: [Model(data, behavior) for data in slots] for behavior, slots in files.items()}

    def policy(self, scene: TrackedEnv) -> Policy:
        return Policy(scene.brains, self.models(), self.teams)


class Examples:
    """One model's decisions. Its columns are the policy's inputs, and the following.

    `continuous` and `discrete` are the model's actions, and `memory` is its state after them. `episode` numbers the
    episodes as they began, and `reward` is what was earned since that agent's previous decision.
    """

    def __init__(self, most_bytes: int) -> None:
        self.spec: BrainSpec | None = None  # known from the first decision on
        self.latest: Records | None = None  # real observations on which to compare an export
        self._most_bytes = most_bytes
        self._bytes = 0
        self._batches: deque[dict[str, Array]] = deque()

    def add(self, spec: BrainSpec, decisions: Records, actions: Actions, memory: Array, episodes: Array) -> None:
        self.spec = spec
        self.latest = decisions
        batch = {name: values.copy() for name, values in policy_inputs(spec, decisions).items()}
        for position, index in enumerate(spec.sensed):
            if spec.sensors[index].pixels:
                batch[f"sensor{position}"] = np.rint(255 * batch[f"sensor{position}"]).astype(np.uint8)
        batch |= {"continuous": actions.continuous, "discrete": actions.discrete, "memory": memory}
        batch |= {"episode": episodes, "reward": decisions.rewards + decisions.group_rewards}
        self._batches.append(batch)
        self._bytes += _size_of(batch)
        while self._bytes > self._most_bytes and len(self._batches) > 1:
            self._bytes -= _size_of(self._batches.popleft())

    def table(self) -> dict[str, Array]:
        """Return the columns, with each episode's decisions together and in order."""
        order = np.argsort(np.concatenate([batch["episode"] for batch in self._batches]), kind="stable")
        return {name: np.concatenate([batch[name] for batch in self._batches])[order] for name in self._batches[0]}


def _size_of(batch: Mapping[str, Array]) -> int:
    return sum(values.nbytes for values in batch.values())


class Recorder(Policy):
    """A policy that keeps examples of each trained model's decisions, whether or not its actions are then taken."""

    def __init__(self, scene: TrackedEnv, cast: Cast) -> None:
        super().__init__(scene.brains, cast.models(), cast.teams)
        self.last_rewards: dict[int, float] = {}  # of the episodes that have ended, by number
        self._scene = scene
        self._episode_of: dict[int, int] = {}  # by agent
        self._numbers = itertools.count()
        self._examples_of: dict[Model, Examples] = {}
        self._show_everyone(self)  # before there is anywhere to record it
        share = MOST_BYTES // sum(map(len, cast.trained.values()))
        self.examples = {behavior: [Examples(share) for _ in slots] for behavior, slots in cast.trained.items()}
        for behavior, by_slot in self.examples.items():
            self._examples_of.update(zip(self.models[behavior], by_slot, strict=True))

    def _show_everyone(self, policy: Policy) -> None:
        """Show a policy that joins in the middle of play all agents at once, so that it gives them their slots."""
        for step in self._scene.roster.roll_call(self._scene.brains):
            policy.act(step)

    def play(self, decisions: int, watch: Callable[[int], None], driver: Policy | None = None) -> None:
        """Play on for that many decisions. With a `driver`, its actions are the ones that the scene gets."""
        if driver:
            self._show_everyone(driver)
        done = 0
        while done < decisions:
            step = self._scene.latest
            actions = self.act(step)
            self._scene.step(driver.act(step) if driver else actions)
            done += step.decision_count
            watch(done)

    def require_every_model(self) -> None:
        for behavior, by_slot in self.examples.items():
            if any(examples.spec is None for examples in by_slot):
                raise BadInputError(
                    f"A model of {behavior} was never asked for a decision, so nothing can be learnt of it. Raise "
                    "--steps, or name a scene that has all its agents with --env."
                )

    def act(self, step: Step) -> dict[str, Actions]:
        if step.restarted or step.dropped:
            self._episode_of = {agent: number for agent, number in self._episode_of.items() if not step.abandons(agent)}
        for terminals, _ in step.brains.values():
            rewards = terminals.rewards + terminals.group_rewards
            for agent, reward in zip(terminals.ids.tolist(), rewards.tolist(), strict=True):
                if agent in self._episode_of:
                    self.last_rewards[self._episode_of.pop(agent)] = reward
        return super().act(step)

    def _run(self, model: Model, spec: BrainSpec, decisions: Records) -> Actions:
        actions = super()._run(model, spec, decisions)
        if model in self._examples_of:
            agents = decisions.ids.tolist()
            for agent in agents:
                if agent not in self._episode_of:
                    self._episode_of[agent] = next(self._numbers)
            memory = np.zeros((len(agents), 0), np.float32)
            if model.memory_size > 0:
                memory = np.stack([self._memories[agent] for agent in agents])
            episodes = np.array([self._episode_of[agent] for agent in agents])
            self._examples_of[model].add(spec, decisions, actions, memory, episodes)
        return actions


def episode_rows(table: Mapping[str, Array]) -> list[Array]:
    """Return the rows of each episode in a table of examples."""
    return np.split(np.arange(len(table["episode"])), np.flatnonzero(np.diff(table["episode"])) + 1)
