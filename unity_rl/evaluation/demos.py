"""Writes a policy's episodes as a .demo file."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.unity.demos import encode_record, write_demo
from unity_rl.errors import RunError
from unity_rl.evaluation.play import Act, play
from unity_rl.reporting.progress import Display
from unity_rl.spec import BrainSpec
from unity_rl.steps import Actions, Step

MAX_STEPS_WITHOUT_AN_ENDING = 100_000


@dataclass
class _RecordedEpisode:
    previous_action: Actions
    records: list[bytes] = field(default_factory=list)
    total: float = 0.0


def record_episodes(
    env: Env,
    first: Step,
    act: Act,
    spec: BrainSpec,
    path: Path,
    episodes: int,
    above: float | None = None,
    display: Display | None = None,
) -> list[float]:
    """Write episodes of one brain to a .demo file, and return the returns of those that were kept.

    It records the first episodes that start, so that long ones are not left out.
    """
    display = display or Display()
    running: dict[int, _RecordedEpisode] = {}
    done: list[_RecordedEpisode] = []
    exchanges = play(env, act, first)
    waited = 0  # exchanges since a recorded episode last ended
    while len(done) < episodes:
        display.show(len(done), episodes, f"recording  {len(done):,}/{episodes:,} episodes")
        try:
            exchange = next(exchanges)
        except KeyboardInterrupt:
            if not done:
                raise
            break
        step = exchange.step
        running = {agent: episode for agent, episode in running.items() if not step.abandons(agent)}
        # A brain's step holds its terminals, and then its decisions.
        for records, is_done in zip(step.brains.get(spec.name, ()), (True, False), strict=False):
            for row, agent in enumerate(records.ids.tolist()):
                record = replace(records.take(slice(row, row + 1)), ids=np.zeros(1, np.int64))
                if agent not in running:
                    if is_done or len(done) + len(running) >= episodes:
                        continue
                    running[agent] = _RecordedEpisode(Actions.zeros(spec.actions, 1))
                    record = replace(record, rewards=np.zeros(1), group_rewards=np.zeros(1))  # it follows no action
                episode = running[agent]
                episode.records.append(encode_record(spec, record, is_done, episode.previous_action))
                episode.total += float(record.rewards[0] + record.group_rewards[0])
                if is_done:
                    done.append(running.pop(agent))
                    waited = 0
                else:
                    episode.previous_action = exchange.actions[spec.name].take(slice(row, row + 1))
        waited += 1
        if waited > MAX_STEPS_WITHOUT_AN_ENDING:
            raise RunError(f"No episode of {spec.name} ends, so none can be recorded. Give its agents a Max Step.")
    kept = [episode for episode in done if above is None or episode.total > above]
    if not kept:
        best = max(episode.total for episode in done)
        raise RunError(f"No episode returned more than {above:g}; the best was {best:.4g}. Lower --above.")
    write_demo(path, spec, [episode.records for episode in kept], sum(episode.total for episode in kept))
    return [episode.total for episode in kept]
