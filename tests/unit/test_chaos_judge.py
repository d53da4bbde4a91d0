"""A chaos run that passes means something only if its judge can fail."""

import io

import pytest

from tests.chaos.journal import Journal, Loss
from tests.chaos.judge import Accounts, Rule, broken_promises

RULES = [Rule("db", {"a", "b"}), Rule("pool", {"c", "d"}, 2), Rule("a", {"a"}, 1), Rule("b", {"b"}, 2)]


def work_of(story):
    """`+a1` is a sign of life from run a1 of job a, and `-a1` its end. `a1'` is a second start of that attempt."""
    journal = Journal()
    for word in story.split():
        instance = word[1:]
        token = 2 if instance.endswith("'") else 1
        journal.add(f"{'alive' if word[0] == '+' else 'end'} {instance} {word[1]} {word[1:3]} 1 {token} node-1")
    return journal.work


def verdict(story, losses=(), holds=(), **accounts):
    work = work_of(story)
    accounts = Accounts(**{"finished": {each.run for each in work}} | accounts)
    return [problem.partition(":")[0] for problem in broken_promises(work, RULES, losses, accounts, holds)]


@pytest.mark.parametrize(
    ("story", "problems"),
    [
        ("+a1 -a1 +b1 +b2 -b1 -b2 +a2 +c1 -a2 -c1", []),
        ("+a1 +b1 -b1 -a1", ["overlap against db"]),
        ("+a1 +a2 -a1 -a2", ["overlap against a"]),
        ("+c1 +d1 -c1 +c2 -d1 -c2", []),
        ("+c1 +d1 +c2 -c1 -d1 -c2", ["overlap against pool"]),
        # Work that was killed writes no end.
        ("+a1 +a1 +b1 -b1", []),
        ("+a1 +b1 +a1 -b1", ["overlap against db"]),
        ("+c1 -c1 +c1' -c1'", ["started twice"]),
    ],
)
def test_overlaps_and_double_starts(story, problems):
    assert verdict(story) == problems


@pytest.mark.parametrize(
    ("story", "loss", "problems"),
    [
        ("+c1 -c1 +c1' -c1'", Loss(began=2, ended=2), []),
        ("+c1 -c1 +c1' -c1'", Loss(began=2, ended=2, remembered={("c1", "1")}), ["started twice"]),
        ("+c1 -c1 +c1' -c1'", Loss(began=4, ended=4), ["started twice"]),
        ("+c1 -c1 +c1' -c1'", Loss(began=0, ended=0), ["started twice"]),
        ("+c1 +c1' -c1 -c1'", Loss(began=1, ended=1), ["started twice"]),
        ("+c1 -c1 +c1* -c1*", Loss(began=2, ended=2), ["started twice"]),
    ],
)
def test_a_loss_excuses_only_a_new_grant_of_ended_work_that_it_took(story, loss, problems):
    assert verdict(story, [loss]) == problems


@pytest.mark.parametrize("loss", [Loss(began=1, ended=1), Loss(began=1, ended=1, remembered={("a1", "1")})])
def test_no_loss_excuses_a_start_beside_frozen_work_that_ends_later(loss):
    assert verdict("+a1 +b1 +b1 -b1 -a1", [loss], finished={"b1"}, removed={"a1"}) == ["overlap against db"]


@pytest.mark.parametrize(
    ("facts", "problems"),
    [
        ({"asked": {"a1", "a2"}}, ["lost"]),
        ({"asked": {"a2"}, "unfinished": {"a2"}}, ["lost"]),
        ({"asked": {"a2"}, "removed": {"a2"}}, []),
        ({"asked": {"a2"}, "withdrawn": {"a2"}}, []),
        ({"finished": set(), "withdrawn": {"a1"}}, ["lost"]),
        ({"holds": ["a1"]}, ["leaked hold"]),
    ],
)
def test_lost_runs_and_leaked_holds(facts, problems):
    assert verdict("+a1 -a1", **facts) == problems


def test_half_a_line_is_read_once_it_is_whole():
    journal, file = Journal(), io.BytesIO(b"alive i a a1 1 1 node-1\nend i a")
    journal.read_on(file)
    position = file.tell()
    file.seek(0, 2)
    file.write(b" a1 1 1 node-1\n")
    file.seek(position)
    journal.read_on(file)
    assert [(each.first, each.last, each.ended) for each in journal.work] == [(1, 2, True)]
