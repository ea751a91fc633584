"""Who has won a match."""

import numpy as np
import pytest

from unity_rl.evaluation.results import DRAW, LOSS, WIN, Ending, Referee
from unity_rl.evaluation.roster import Roster
from unity_rl.spec import ActionSpec, BrainSpec
from unity_rl.steps import BrainStep, Records, Step


def judged(red, blue):
    """Each side is a list of (last reward, return)."""
    referee = Referee()
    referee.judge([Ending(0, "red", 1, 1), Ending(0, "blue", -1, -1)])  # which shows the size of a win
    return referee.judge([Ending(0, side, *end) for side, ends in (("red", red), ("blue", blue)) for end in ends])


@pytest.mark.parametrize(
    ("red", "blue", "points"),
    [
        ([(1, -5)], [(-1, 9)], [WIN, LOSS]),  # the last reward comes first
        ([(1, 1)], [(0, 0)], [WIN, LOSS]),  # only the winner is paid
        ([(0, 0)], [(0, 0)], [DRAW, DRAW]),
        ([(0, -0.05)], [(0, -0.04)], [DRAW, DRAW]),  # each move costs a little, and red made one more
        ([(0, 7)], [(0, 3)], [WIN, LOSS]),  # the higher score at the time limit
        ([(-0.5, 190)], [(-0.005, -0.2)] * 3, [WIN, LOSS, LOSS, LOSS]),  # red survived, and fired a last shot
        ([(-20, 80)], [(10, 10), (-0.005, -0.2), (-0.005, -0.2)], [LOSS, WIN, WIN, WIN]),  # one of blue caught it
        ([(0, 9), (0, 1)], [(0, 2), (0, 4)], [WIN, LOSS, LOSS, WIN]),  # two arenas end at once
        ([(-1, 3)], [], [LOSS]),  # it falls while its rivals play on
    ],
)
def test_a_match_is_judged_by_its_last_rewards_and_then_by_returns(red, blue, points):
    assert judged(red, blue) == points


def test_a_result_waits_for_a_groups_end_and_a_time_limit_hides_the_last_reward():
    roster = Roster()

    def update(brain, ended=(), deciding=(), groups=0, **given):
        spec = BrainSpec(brain, (), ActionSpec(1))
        part = BrainStep(Records.of(spec, ended, [], **given), Records.of(spec, deciding, [], groups=groups))
        return [(episode.agent, episode.points) for episode in roster.update(Step({brain: part})).ended]

    update("B?team=1", deciding=[9])
    update("A?team=0", deciding=[1, 2, 3], groups=np.array([7, 7, 0]))
    assert update("A?team=0", [1, 8], rewards=[-1, 1]) == [(1, None)]
    assert update("A?team=0", [2], rewards=[-0.1], group_rewards=[1]) == [(2, WIN)]
    assert update("A?team=0", [3], rewards=[0.01], truncated=[True]) == [(3, DRAW)]
