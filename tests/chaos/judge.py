"""Decides whether a promise was broken. It shares no code with the operator."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class Rule:
    name: str
    jobs: set
    limit: int | None = None
    """With none, two different jobs must not meet."""


@dataclass
class Accounts:
    """What was asked for, and what MongoDB has to show for it. Each is a set of run ids and message bodies."""

    asked: set = field(default_factory=set)
    finished: set = field(default_factory=set)
    unfinished: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    """Stored once, and then taken by a wipe or a restore."""
    withdrawn: set = field(default_factory=set)
    """JobRuns that were deleted before any operator had admitted them."""


def overlaps(work, rules):
    for rule in rules:
        present = []
        for new in sorted((each for each in work if each.job in rule.jobs), key=lambda each: each.first):
            present = [each for each in present if each.last > new.first]
            rivals = [each for each in present if rule.limit or each.job != new.job]
            if len(rivals) >= (rule.limit or 1):
                yield f"overlap against {rule.name}: {new} began beside {rivals}"
            present.append(new)


def repeats(work):
    """Pairs of starts of one attempt."""
    starts = defaultdict(list)
    for each in sorted(work, key=lambda each: each.first):
        starts[each.run, each.attempt].append(each)
    return [pair for each in starts.values() for pair in pairwise(each)]


def double_starts(work, losses):
    """Work that MongoDB has forgotten may be done again, under a new grant and once the first has stopped."""
    for first, second in repeats(work):
        between = (loss for loss in losses if first.first <= loss.ended and loss.began < second.first)
        forgotten = any((first.run, first.attempt) not in loss.remembered for loss in between)
        if not forgotten or first.token == second.token or first.last > second.first:
            yield f"started twice: {first} and {second}"


def lost_runs(work, accounts):
    owed = (accounts.asked - accounts.withdrawn) | {each.run for each in work}
    yield from (
        f"lost: {each} has no record" for each in owed - accounts.finished - accounts.unfinished - accounts.removed
    )
    yield from (f"lost: {each} never finished" for each in accounts.unfinished)


def broken_promises(work, rules, losses, accounts, holds):
    leaks = (f"leaked hold: {each}" for each in holds)
    return [*overlaps(work, rules), *double_starts(work, losses), *lost_runs(work, accounts), *leaks]
