"""From Unity's records to stored transitions."""

import pickle
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toy_envs import BRANCHES, CONTINUOUS, HYBRID, Cues, make, train
from unity_rl.errors import BadInputError
from unity_rl.experience.buffer import ACTED, PRESENT, VALUED, TrajectoryBuffer, row_bytes, team_columns
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.experience.row_writer import RowWriter
from unity_rl.experience.slots import SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import PLAYER_STRIDE, Actions, BrainStep, Records, Step

GAMMA = 0.5


def spec(name):
    return BrainSpec(name, (SensorSpec("seen", (1,)),), ActionSpec(1, (2,)))


class Say(NamedTuple):
    """One agent's record. Each decision is answered with minus its observation."""

    id: int
    seen: float
    reward: float = 0
    group: int = 0
    shared: float = 0
    truncated: bool = False
    allowed: tuple = (True, True)
    brain: str = "A"


def records(brain, says):
    if not (says := [say for say in says if say.brain == brain]):
        return Records.empty(spec(brain))
    ids, seen, rewards, groups, shared, truncated, allowed, _ = zip(*says, strict=True)
    extras = {"rewards": rewards, "groups": groups, "group_rewards": shared, "truncated": truncated, "allowed": allowed}
    return Records.of(spec(brain), ids, [seen], **extras)


class Tape:
    """The slots and the row writer of one team; `size` makes it more than a lone agent."""

    def __init__(self, size=None, behaviors="A", capacity=2048, buffers=1, **rules):
        self.team = Team((Role("policy", tuple(map(spec, behaviors)), size or 1),), size is None, **rules)
        self.buffer = TrajectoryBuffer(team_columns(self.team, {}), capacity, buffers)
        self.slots, self.writer = SlotAssignment(self.team), RowWriter(self.team, self.buffer)
        self.tracker, self.group_rewards, self.episodes = EpisodeTracker(), GroupRewards(), []

    def feed(self, *decisions, ends=(), **abandoned):
        brains = dict.fromkeys(say.brain for say in (*ends, *decisions))
        step = Step(
            {brain: BrainStep(records(brain, ends), records(brain, decisions)) for brain in brains}, **abandoned
        )
        assigned_step = self.slots.place(step)
        answers = {
            role: Actions(-assigned.records.observations[0], np.zeros((len(assigned.records), 1), np.int64))
            for role, assigned in assigned_step.decisions.items()
        }
        earned = {} if self.team.independent else self.group_rewards.update(step).rewards
        self.writer.write(assigned_step, answers, earned, self.slots.instance_count)
        self.episodes = self.tracker.update(step)

    def links(self, n_step=1):
        """Every transition, oldest first, with one value for each slot. An absent member sees None."""
        buffer, rows = self.buffer, np.flatnonzero(self.buffer.next >= 0)
        in_order = buffer.row_of(buffer.serials_since(np.zeros_like(buffer.written)))
        rows = in_order[np.isin(in_order, rows)]
        flags, columns = buffer.columns["flags"], buffer.columns

        def seen(row):
            return np.where(flags[row, :, PRESENT], columns["0.vector"][row, :, 0], None).tolist()

        return [
            SimpleNamespace(
                seen=seen(row),
                then=seen(reached),
                reward=reward.tolist(),
                discount=discount.tolist(),
                action=columns["0.continuous"][row, :, 0].tolist(),
                acted=flags[row, :, ACTED].tolist(),
                valued=flags[row, :, VALUED].tolist(),
                last=columns["0.vector"][reached, :, 0].tolist(),
                masks=[columns["0.allowed"][at, 0].tolist() for at in (row, reached)],
            )
            for row, reached, reward, discount in zip(rows, *buffer.follow(rows, n_step, GAMMA), strict=True)
        ]

    def lone(self, n_step=1):
        """(observation, reward, next observation, discount) for independent agents."""
        return sorted((t.seen[0], t.reward[0], t.last[0], t.discount[0]) for t in self.links(n_step))


def test_transitions_follow_ids_whatever_the_order_and_count_of_rows():
    tape = Tape()
    tape.feed(Say(1, 10), Say(2, 20), Say(3, 30))
    tape.feed(Say(3, 31, 3), Say(1, 11, 1))
    tape.feed(Say(2, 21, 2))
    assert tape.lone() == [(10, 1, 11, GAMMA), (20, 2, 21, GAMMA), (30, 3, 31, GAMMA)]


def test_players_with_the_same_local_ids_and_groups_stay_apart():
    tape = Tape(2)
    for time in (0, 1):
        tape.feed(Say(1, 10 + time, group=1), Say(PLAYER_STRIDE + 1, 20 + time, group=PLAYER_STRIDE + 1))
    assert [(t.seen, t.then) for t in tape.links()] == [([10, None], [11, None]), ([20, None], [21, None])]


@pytest.mark.parametrize(("behaviors", "after"), [("A", []), ("AB", [(20, 2, 21, GAMMA)])])
def test_a_model_switch_ends_the_trajectory_under_the_old_behaviour(behaviors, after):
    tape = Tape(behaviors=behaviors)
    tape.feed(Say(1, 10))
    tape.feed(Say(1, 20, brain="B"), ends=[Say(1, 11, 1)])
    tape.feed(Say(1, 21, 2, brain="B"))
    assert tape.lone() == [(10, 1, 11, 0), *after]


def test_a_reward_belongs_to_the_previous_action():
    tape = Tape()
    for seen, reward in [(10, 0), (11, 1), (12, 2)]:
        tape.feed(Say(1, seen, reward))
    assert [(t.action, t.reward) for t in tape.links()] == [([-10], [1]), ([-11], [2])]


@pytest.mark.parametrize(("truncated", "discount"), [(False, 0), (True, GAMMA)])
def test_an_id_ends_before_it_decides_and_bootstraps_only_at_a_time_limit(truncated, discount):
    tape = Tape()
    tape.feed(Say(1, 10))
    tape.feed(Say(1, 20), ends=[Say(1, 11, 1, truncated=truncated)])
    tape.feed(Say(1, 21, 2))
    assert tape.lone() == [(10, 1, 11, discount), (20, 2, 21, GAMMA)]
    assert tape.links()[0].then == [11 if truncated else None]


def test_the_reward_of_a_first_decision_follows_no_action():
    tape = Tape()
    tape.feed(Say(1, 10, 100))
    tape.feed(ends=[Say(1, 11, 1)])
    tape.feed(Say(1, 20, 100))
    tape.feed(ends=[Say(1, 21, 2)])
    assert tape.lone() == [(10, 1, 11, 0), (20, 2, 21, 0)]
    assert [(episode.total, episode.length) for episode in tape.episodes] == [(2, 1)]


def test_a_terminal_with_no_pending_action_is_skipped():
    tape = Tape()
    tape.feed(Say(1, 10), ends=[Say(1, 9, 100), Say(2, 9, 100)])
    assert not tape.episodes
    tape.feed(ends=[Say(1, 11, 1)])
    tape.feed(ends=[Say(1, 12, 100)])
    assert tape.lone() == [(10, 1, 11, 0)]
    assert not tape.episodes


@pytest.mark.parametrize("abandoned", [{"restarted": [0]}, {"dropped": [1]}])
def test_a_reset_drops_the_pending_pairs_of_that_player_only(abandoned):
    tape, other = Tape(), PLAYER_STRIDE + 1
    tape.feed(Say(1, 10))
    tape.feed(Say(1, 11, 1), Say(other, 50))
    tape.feed(Say(1, 20, 100), Say(other, 51, 5), **abandoned)
    tape.feed(ends=[Say(1, 21, 2)])
    assert tape.lone(n_step=3) == [(10, 1, 11, GAMMA), (20, 2, 21, 0), (50, 5, 51, GAMMA)]
    assert [episode.total for episode in tape.episodes] == [2]


def test_discounts_count_decisions_and_not_messages():
    tape = Tape()
    tape.feed(Say(1, 10), Say(2, 20))
    tape.feed(ends=[Say(2, 21)])
    tape.feed()
    tape.feed(Say(1, 11, 1))
    assert tape.lone(n_step=3) == [(10, 1, 11, GAMMA), (20, 0, 21, 0)]


def test_both_masks_are_stored():
    tape = Tape()
    tape.feed(Say(1, 10, allowed=(True, False)))
    tape.feed(Say(1, 11, allowed=(False, True)))
    assert tape.links()[0].masks == [[True, False], [False, True]]


@pytest.mark.parametrize("algo", ["ddpg", "ppo"])
def test_the_stored_action_is_the_one_sent(algo):
    env = Cues({"A": (HYBRID, 1)})
    wild = {"initial_deviation": 5} if algo == "ppo" else {"noise_scale": 5, "warmup_steps": 0}
    columns = train(env, make(env, algo, **wild), steps=1).trainers[0].buffer.columns
    sent = env.sent["A"]
    assert np.abs(sent.continuous).max() == 1
    assert np.array_equal(columns["0.continuous"][:8, 0], sent.continuous)
    assert np.array_equal(columns["0.discrete"][:8, 0], sent.discrete)


def test_a_late_team_of_one_behaviour_feeds_the_same_policy():
    tape = Tape()
    tape.feed(Say(1, 10, brain="A?team=0"))
    tape.feed(Say(2, 20, brain="A?team=1"), Say(1, 11, 1, brain="A?team=0"))
    tape.feed(Say(2, 21, 2, brain="A?team=1"))
    assert tape.lone() == [(10, 1, 11, GAMMA), (20, 2, 21, GAMMA)]


def test_groups_make_teams_and_unity_team_numbers_do_not():
    tape = Tape(2)
    for time in (0, 1):
        tape.feed(*(Say(i, 10 * i + time, group=1 + i % 2, brain="A?team=0") for i in (1, 2, 3, 4)))
    assert [t.seen for t in tape.links()] == [[10, 30], [20, 40]]


def pair(time, shared=0, group=1, ids=(1, 2), **rest):
    return [Say(i, 10 * i + time, group=group, shared=shared, **rest) for i in ids]


def test_each_member_earns_the_group_reward_once():
    team, lone = Tape(2), Tape()
    for tape in (team, lone):
        tape.feed(*pair(0))
        tape.feed(ends=[Say(1, 11, 1, 1, 8), Say(2, 21, 2, 1, 8)])
        assert [episode.total for episode in tape.episodes] == [9, 10]
    assert [t.reward for t in team.links()] == [[9, 10]]
    assert [t.reward for t in lone.links()] == [[9], [10]]


@pytest.mark.parametrize(("truncated", "discount"), [(False, 0), (True, GAMMA)])
def test_a_dead_member_is_absent_and_earns_until_its_group_ends(truncated, discount):
    tape = Tape(2)
    tape.feed(*pair(0))
    tape.feed(*pair(1, ids=[2]), ends=pair(1, ids=[1]))
    tape.feed(ends=pair(2, 8, ids=[2], truncated=truncated))
    death, end = tape.links()
    assert (death.then, death.discount) == ([None, 21], [GAMMA, GAMMA])
    assert (end.reward, end.discount) == ([8, 8], [discount, discount])
    assert (end.valued, end.acted) == ([True, True], [False, True])


@pytest.mark.parametrize("next_ids", [(1, 2), (3, 4)])
def test_a_group_ends_when_all_have_ended_though_its_id_lives_on(next_ids):
    tape = Tape(2)
    tape.feed(*pair(0))
    tape.feed(*pair(5, 100, ids=next_ids), ends=pair(1, 8))
    tape.feed(*pair(6, 2, ids=next_ids))
    assert [(t.reward, t.discount) for t in tape.links(n_step=3)] == [([8, 8], [0, 0]), ([2, 2], [GAMMA, GAMMA])]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("prize", [8, -8])
@pytest.mark.parametrize("brain", "AB")
def test_a_member_that_leaves_just_before_its_group_is_paid_hides_nothing(brain, prize, order):
    tape = Tape(2, "AB")
    tape.feed(*pair(0, ids=[1], brain=brain), *pair(0, ids=[2]))
    tape.feed(ends=[*pair(1, 0, ids=[1], brain=brain), *pair(1, prize, ids=[2])][::order])
    assert [t.reward for t in tape.links()] == [[prize, prize]]


@pytest.mark.parametrize(
    ("first", "dying", "next_one", "total"),
    [(0, 8, 0, 8), (8, 8, 0, 8), (0, 8, 8, 8), (0, 0, 8, 8), (1, 3, 6, 7)],
    ids=["before it joined", "before it decided", "seen by both", "after the death", "at all times"],
)
def test_a_reward_is_paid_once_where_a_newcomer_never_reports_with_its_dying_mate(first, dying, next_one, total):
    tape = Tape(2)
    tape.feed(*pair(0, ids=[1]))
    tape.feed(*pair(1, first, ids=[2]))
    tape.feed(ends=pair(2, dying, ids=[1]))
    tape.feed(*pair(3, next_one, ids=[2]))
    assert sum(t.reward[0] for t in tape.links()) == total


def test_a_second_terminal_of_one_id_is_skipped():
    tape = Tape()
    tape.feed(Say(1, 10))
    tape.feed(ends=[Say(1, 11, 1), Say(1, 12, 100)])
    assert tape.lone() == [(10, 1, 11, 0)]


@pytest.mark.parametrize(("before", "after"), [((8, 1), (32, 1)), ((8, 1), (12, 3)), ((8, 2), (64, 4))])
def test_a_resized_buffer_keeps_its_newest_rows_and_goes_on(before, after):
    tape = Tape(capacity=before[0], buffers=before[1])
    for time in range(20):
        tape.feed(Say(1, time, time), Say(2, 100 + time, time))
    kept = tape.lone()
    tape.writer.renumber(tape.buffer.resize(team_columns(tape.team, {}), *after, lambda rows, _: rows))
    assert tape.lone() == [link for link in kept if link[0] % 100 >= (18 if after[1] == 3 else 0)]
    tape.feed(Say(1, 20, 20), Say(2, 120, 20))
    assert {(19, 20, 20, GAMMA), (119, 20, 120, GAMMA)} <= set(tape.lone())
    assert tape.buffer.transitions == len(tape.lone())


def test_a_respawn_takes_the_free_slot_and_the_others_keep_theirs():
    tape = Tape(3)
    tape.feed(*pair(0, ids=(3, 1, 2)))
    tape.feed(*pair(1, ids=(3, 2)), ends=pair(1, ids=[1]))
    tape.feed(*pair(2, ids=(3, 9, 2)))
    assert [t.then for t in tape.links()] == [[None, 21, 31], [92, 22, 32]]


def test_a_slow_member_holds_its_observation_and_action():
    tape = Tape(2)
    tape.feed(*pair(0))
    tape.feed(Say(1, 11, 1, 1, 8))
    tape.feed(ends=[Say(2, 22, 2, 1, 24)])
    tape.feed(ends=[Say(1, 13, 4, 1, 48)])
    first, second = tape.links()
    assert (second.seen, second.action, second.acted) == ([11, 20], [-11, -20], [True, False])
    assert (first.reward, second.reward, second.discount) == ([9, 8], [52, 50], [0, 0])


def test_an_ungrouped_members_end_is_its_own():
    tape = Tape(2)
    tape.feed(Say(1, 10), Say(2, 20))
    tape.feed(Say(1, 15), Say(2, 21, 2), ends=[Say(1, 11, 1)])
    tape.feed(Say(1, 16, 4), Say(2, 22, 8))
    assert [(t.reward, t.discount) for t in tape.links(n_step=3)] == [([1, 2], [0, GAMMA]), ([4, 8], [GAMMA, GAMMA])]


def test_joined_groups_keep_their_own_rewards_and_ends():
    tape = Tape(2, joined_groups={2: 1})
    tape.feed(Say(1, 10, group=1), Say(2, 20, group=2))
    tape.feed(ends=[Say(1, 11, 0, 1, 1), Say(2, 21, 0, 2, -1, truncated=True)])
    assert [(t.reward, t.discount) for t in tape.links()] == [([1, -1], [0, GAMMA])]


def test_a_joined_group_that_ends_first_earns_nothing_from_its_next_episode():
    tape = Tape(2, joined_groups={2: 1})
    tape.feed(Say(1, 10, group=1), Say(2, 20, group=2))
    tape.feed(Say(2, 21, group=2), ends=[Say(1, 11, 0, 1, 1)])
    tape.feed(Say(2, 22, group=2), Say(3, 30, group=1))
    tape.feed(Say(2, 23, group=2), Say(3, 31, 0, 1, 8))
    first, empty, last = tape.links(n_step=3)
    assert (first.reward, first.discount) == ([1, 0], [0, GAMMA])
    assert (empty.valued, last.reward) == ([False, True], [8, 0])


def test_a_dead_member_never_earns_for_the_opponent_who_takes_its_slot():
    tape = Tape(3, joined_groups={2: 1})
    tape.feed(*pair(0), *pair(0, group=2, ids=[3]))
    tape.feed(*pair(1, 1, ids=[2]), *pair(1, -1, 2, [3]), ends=pair(1, 1, ids=[1]))
    tape.feed(*pair(2, ids=[2]), *pair(2, 0, 2, [3, 4]))
    tape.feed(*pair(3, 8, ids=[2]), *pair(3, -8, 2, [3, 4]))
    first, _, last = tape.links(n_step=3)
    assert (first.reward, first.discount) == ([1, 1, -1], [GAMMA**2] * 3)
    assert last.reward == [-8, 8, -8]


@pytest.mark.parametrize("truncated", [False, True])
def test_n_step_returns_stop_at_the_episodes_end(truncated):
    tape = Tape()
    for seen, reward in [(0, 0), (1, 1), (2, 2), (3, 4)]:
        tape.feed(Say(1, seen, reward))
    tape.feed(Say(1, 9), ends=[Say(1, 4, 16, truncated=truncated)])
    assert tape.lone(n_step=3) == [
        (0, 1 + 2 / 2 + 4 / 4, 3, 1 / 8),
        (1, 2 + 4 / 2 + 16 / 4, 4, truncated / 8),
        (2, 4 + 16 / 2, 4, truncated / 4),
        (3, 16, 4, truncated / 2),
    ]


def test_the_ring_overwrites_the_oldest_and_never_links_to_a_stranger():
    tape = Tape(capacity=4)
    tape.feed(Say(2, 50))
    for time in range(10):
        tape.feed(Say(1, time, time))
    tape.feed(Say(2, 51, 100))  # its earlier row is long gone
    assert tape.lone(n_step=2) == [(7, 8 + 9 / 2, 9, 1 / 4), (8, 9, 9, 1 / 2)]
    assert tape.buffer.transitions == 2
    drawn = tape.buffer.draw(100, np.random.default_rng(0))
    assert set(tape.buffer.columns["0.vector"][drawn].flat) == {7, 8}


def test_a_fast_agent_cannot_crowd_a_slow_one_out_of_its_own_buffer():
    tape = Tape(capacity=16, buffers=2)
    for time in range(40):
        tape.feed(Say(1, time), *([Say(2, 100 + time)] if time < 8 else []))
    assert [seen for seen, *_ in tape.lone()] == [*range(32, 39), *range(100, 107)]
    drawn = tape.buffer.columns["0.vector"][tape.buffer.draw(2000, np.random.default_rng(0))]
    assert np.mean(drawn >= 100) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("replay", "buffers"), [("shared", 1), ("per_agent", 8)])
def test_the_replay_setting_gives_each_agent_a_buffer(replay, buffers):
    buffer = make(Cues({"A": (CONTINUOUS, 1)}), "ddpg", replay=replay, replay_size=800).trainers[0].buffer
    assert (len(buffer.written), buffer.buffer_size) == (buffers, 800 // buffers)


@dataclass
class Player:
    id: int
    pace: int
    life: int = 0  # numbers the agent's episodes; 0 before its first decision
    own: int = 0  # rewards not yet reported
    shared: int = 0


class World:
    """Random arenas, with a ledger of what was reported. An observation is a key to where and when it was made."""

    def __init__(self, seed, arenas, grouped, sparse):
        """Only with `sparse` prizes may a newcomer first decide alone: records do not say when a dense one was paid."""
        self.rng, self.grouped, self.sparse = random.Random(seed), grouped, sparse
        self.ids = self.lives = self.rounds = 0
        self.arenas = [SimpleNamespace(group=(index + 1) * grouped, paid_at=0) for index in range(arenas)]
        self.facts = [None]
        self.own, self.shared, self.group_total = Counter(), Counter(), Counter()  # by life, life and round
        for arena in self.arenas:
            self.begin(arena, [])

    def spawn(self):
        self.ids += 1
        return Player(self.ids, self.rng.randint(1, 3))

    def begin(self, arena, survivors):
        self.rounds += 1
        kept = [Player(player.id, player.pace) for player in survivors if self.rng.random() < 0.7]
        arena.players = kept + [self.spawn() for _ in range(self.rng.randint(not kept, 3 - len(kept)))]
        arena.round, arena.started = self.rounds, False

    def say(self, arena, player, truncated=False):
        if player.life:
            self.own[player.life] += player.own
            self.shared[player.life] += player.shared
        else:
            player.life = self.lives = self.lives + 1
        self.facts.append(SimpleNamespace(life=player.life, round=arena.round))
        said = Say(player.id, len(self.facts) - 1, player.own, arena.group, player.shared, truncated)
        player.own = player.shared = 0
        return said

    def pay(self, arena):
        """A sparse prize comes only when all have reported the one before."""
        prize = self.rng.choice([-7, -3, 0, 1, 2, 9]) * self.grouped
        if self.sparse and (any(player.shared for player in arena.players) or self.time - arena.paid_at < 4):
            return
        arena.paid_at = self.time
        for player in arena.players:
            player.shared += prize
        self.group_total[arena.round] += prize * arena.started

    def tick(self, time, kind):
        """`kind` is `play`, `end` to end every episode, or `reset`, which must follow `settle`, where all decide."""
        rng, ends, decisions, self.time = self.rng, [], [], time
        for arena in self.arenas:
            if kind == "reset":
                self.begin(arena, arena.players)
            for player in arena.players:
                player.own += rng.randint(-3, 9)
            self.pay(arena)
            if arena.started and kind == "play" and len(arena.players) > 1 and rng.random() < 0.2:
                ends.append(self.say(arena, arena.players.pop(rng.randrange(len(arena.players)))))
                self.pay(arena)  # which the one that has just been disabled never hears of
            if arena.started and (kind == "end" or (kind == "play" and rng.random() < 0.1)):
                truncated = rng.random() < 0.5
                ends += [self.say(arena, player, truncated) for player in arena.players]
                if rng.random() < 0.3:  # ended again before it could act
                    ends.append(ends[-1]._replace(reward=50, shared=50))
                self.begin(arena, arena.players)
            if not arena.started and (kind == "end" or rng.random() < 0.3):
                continue
            due = [p for p in arena.players if not arena.started or kind == "settle" or time % p.pace == 0]
            if arena.started and (due or self.sparse) and len(arena.players) < 3 and rng.random() < 0.4:
                arena.players.append(self.spawn())
                due.append(arena.players[-1])
            decisions += [self.say(arena, player) for player in due]
            arena.started = True
        rng.shuffle(decisions)
        return ends, decisions


@pytest.mark.parametrize("mode", ["lone", "groups", "ungrouped team"])
@pytest.mark.parametrize("sparse", [False, True])
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), arenas=st.integers(1, 3), resets=st.sets(st.integers(1, 19), max_size=2))
def test_random_trajectories_lose_no_reward_and_cross_no_episode(mode, sparse, seed, arenas, resets):
    world = World(seed, 1 if mode == "ungrouped team" else arenas, mode != "ungrouped team", sparse)
    tape = Tape(None if mode == "lone" else 3)
    kinds = ["play"] * 40 + ["end"]
    for at in resets:
        kinds[2 * at : 2 * at + 2] = "settle", "reset"
    for time, kind in enumerate(kinds):
        ends, decisions = world.tick(time, kind)
        tape.feed(*decisions, ends=ends, restarted=[0] * (kind == "reset"))
    assert not tape.slots.overflowed
    facts, links = world.facts, tape.links()
    assert tape.buffer.transitions == len(links)
    for link in tape.links(n_step=4):
        assert len({facts[int(seen)].round for seen in link.seen + link.then if seen}) == 1
        for seen, last in zip(link.seen, link.last, strict=True):
            assert mode == "groups" or not seen or facts[int(seen)].life == facts[int(last)].life
    earned = defaultdict(float)
    if mode != "groups":
        for link in links:
            for seen, reward in zip(link.seen, link.reward, strict=True):
                earned[facts[int(seen)].life if seen else None] += reward
        assert earned.pop(None, 0) == 0
        assert all(earned[life] == world.own[life] + world.shared[life] for life in range(1, world.lives + 1))
        return
    # A founder's slot earns the whole round's group reward, dead or alive, and the own rewards of all who sat in it.
    founded, sitters = {}, defaultdict(set)
    for link in links:
        (round_,) = {facts[int(seen)].round for seen in link.seen if seen}
        founded.setdefault(round_, [slot for slot, seen in enumerate(link.seen) if seen])
        for slot, seen in enumerate(link.seen):
            earned[round_, slot] += link.reward[slot] * link.valued[slot]
            sitters[round_, slot] |= {facts[int(seen)].life} if seen else set()
    assert set(founded) >= {round_ for round_, total in world.group_total.items() if total}
    for round_, slots in founded.items():
        for slot in slots:
            own = sum(world.own[life] for life in sitters[round_, slot])
            assert earned[round_, slot] == world.group_total[round_] + own


@pytest.mark.parametrize("size", [None, 2])
def test_memory_is_flat_as_ids_and_groups_churn(size):
    tape, sizes, before = Tape(size, capacity=64), [], []
    for time in range(1000, 1400):
        now = pair(0, group=time, ids=(2 * time, 2 * time + 1))
        tape.feed(*now, ends=before, restarted=[0] * (time % 50 == 0))
        before = now
        if time in (1149, 1399):
            sizes.append(len(pickle.dumps(tape)))
    assert sizes[1] <= sizes[0] + 64


def test_each_camera_frame_is_stored_once_as_bytes():
    env = Cues({"A": (BRANCHES, 1)}, arenas=1, delayed=True, sensors=[SensorSpec("camera", (3, 8, 8), pixels=True)])
    agent, step, shown = make(env, "dqn"), env.reset(), []
    for _ in range(5):
        shown += [frame for part in step.brains["A"] for frame in part.observations[1]]
        actions = agent.act(step)
        agent.observe(step, actions)
        step = env.step(actions)
    buffer = agent.trainers[0].buffer
    (stored,) = [column for column in buffer.columns.values() if column.shape[-2:] == (8, 8)]
    assert stored.dtype == np.uint8
    assert buffer.written.sum() == len(shown)
    assert np.allclose(stored[: len(shown), 0] / 255, shown)


def test_a_hundred_thousand_camera_transitions_fit_in_two_and_a_half_gigabytes():
    brain = BrainSpec("A", (SensorSpec("camera", (3, 84, 84), pixels=True),), BRANCHES)
    columns = team_columns(Team((Role("A", (brain,)),)), {})
    sample = TrajectoryBuffer(columns, 10)
    links = [array for array in vars(sample).values() if isinstance(array, np.ndarray) and len(array) == 10]
    assert sum(array.nbytes for array in (*sample.columns.values(), *links)) == 10 * row_bytes(columns)
    assert 110_000 * row_bytes(columns) < 2.5e9  # with a last row for every ten transitions


def test_a_replay_that_cannot_fit_is_refused_with_the_figure():
    env = Cues({"A": (BRANCHES, 1)}, arenas=1, sensors=[SensorSpec("camera", (3, 84, 84), pixels=True)])
    with pytest.raises(BadInputError, match=r"replay_size=1,000,000,000 needs 21,2\d\d\.\d GB.*Lower it to"):
        make(env, "dqn", replay_size=10**9)


def test_pooled_rewards_reach_the_whole_group_and_its_dead_but_no_other():
    tape = Tape(3, joined_groups={1: 1, 2: 1})
    tape.writer = RowWriter(tape.team, tape.buffer, pools_rewards=True)
    tape.feed(Say(1, 10, group=1), Say(2, 20, group=1), Say(3, 30, group=2))
    tape.feed(Say(2, 21, 2, 1, 100), Say(3, 31, 4, 2), ends=[Say(1, 11, 1, 1, 100)])
    tape.feed(Say(2, 22, 8, 1), Say(3, 32, 0, 2))
    assert [link.reward for link in tape.links()] == [[103, 103, 4], [8, 8, 0]]


def test_a_dead_member_does_not_earn_what_the_heir_to_its_slot_earns_for_itself():
    tape = Tape(2)
    tape.feed(Say(1, 10, group=1), Say(2, 20, group=1))
    tape.feed(Say(2, 21, 1, group=1), ends=[Say(1, 11, -1, group=1)])
    tape.feed(Say(2, 22, group=1, shared=2), Say(3, 30, group=1))
    tape.feed(Say(2, 23, group=1), Say(3, 31, 100, group=1))
    first = tape.links(n_step=5)[0]
    assert (first.reward[0], first.then[0], first.discount[0]) == (-1 + GAMMA * 2, None, GAMMA**2)


@pytest.mark.parametrize(("own_reward", "size"), [(-1, 3), (0, 2)])
def test_an_instant_heir_gets_another_slot_only_where_members_have_rewards_of_their_own(own_reward, size):
    slots = SlotAssignment(Team((Role("policy", (spec("A"),), 2),), independent=False, grows=True))
    for ends, deciding in (([], [1, 2]), ([1], [2, 3]), ([2], [3, 4]), ([3], [4, 5])):
        terminals = records("A", [Say(agent, 0, own_reward, group=1) for agent in ends])
        slots.place(Step({"A": BrainStep(terminals, records("A", [Say(agent, 0, group=1) for agent in deciding]))}))
    assert slots.team.size == size
