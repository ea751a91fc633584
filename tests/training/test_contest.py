"""Which of two candidates a run hands over."""

import pytest

from unity_rl.evaluation.scores import Sample, Tally
from unity_rl.settings.config import EvalSettings
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.contest import Contest, Pairing


@pytest.mark.parametrize(
    ("episodes", "newer_return", "is_last", "newer_wins"),
    [(4, 97, True, True), (100, 97, True, False), (4, 90, True, False), (4, 97, False, False)],
)
def test_a_small_lead_from_a_few_flawless_episodes_does_not_keep_out_the_last_policy(
    episodes, newer_return, is_last, newer_wins
):
    older, newer = (Candidate(step, {}, {"A": [b""]}, {}) for step in (1, 2))
    pairings = {candidate: [Pairing(candidate)] for candidate in (older, newer)}
    contest = Contest(newer, older, None, pairings, [], EvalSettings(), is_last)
    for candidate, total in ((older, 100), (newer, newer_return)):
        contest.record(Pairing(candidate), Tally({"A": [Sample(total)] * episodes}))
    assert contest.leader is (newer if newer_wins else older)
