import random

import pytest

from jobgate.core.scheduling import partitions, planning, scheduler
from jobgate.core.scheduling.partitions import PlanInputs, Planner, within_limits
from jobgate.core.scheduling.snapshot import Candidate
from jobgate.core.scheduling.worker_pool import WorkerCapacity
from jobgate.resources.keys import JobKey, ObjectKey
from tests.unit.builders import CHECK, FORCE, NOW, at, constraint, holding, job, policy, queued, rules, running, stamp

NAMESPACES = ("x", "y", "z")


def outcome(plan):
    return sorted(run.id for run in plan.grants), plan.workers, plan.waits


@pytest.mark.parametrize("seed", range(40))
def test_planning_in_parts_and_from_memory_gives_the_plan_of_the_whole(seed):
    rng, planner = random.Random(seed), Planner()
    jobs = [job(name, namespace, maxConcurrent=rng.randint(1, 2)) for name in "ab" for namespace in NAMESPACES]
    jobs += [job("w", namespace, template=None, worker={}, maxConcurrent=3) for namespace in NAMESPACES]

    def draw_rules():
        own = [constraint(*rng.sample("abw", 2), namespace=each) for each in rng.sample(NAMESPACES, 2)]
        shared = [constraint(*(each.meta.key for each in rng.sample(jobs, 3)), namespace=None)] * rng.randint(0, 1)
        pause = policy("a", namespace=rng.choice(NAMESPACES), suspend=True, until=stamp(rng.randint(0, 60)))
        return rules(*jobs, *own, *shared, pause)

    known, waiting, holds, capacities, now = draw_rules(), [], [], [], NOW
    for step in range(60):
        match rng.choice(["request", "request", "grant", "end", "rules", "capacities", "time"]):
            case "request":
                later = rng.choice([None, at(rng.randint(0, 60))])
                waiting.append(
                    queued(f"r{step}", rng.choice(jobs), priority=rng.choice([CHECK, FORCE]), not_before=later)
                )
            case "grant":
                first = [each.id for each in planning.plan(waiting, holds, known, now, capacities).grants[:1]]
                granted = [run for run in waiting if run.id in first]
                waiting, holds = [run for run in waiting if run not in granted], [*holds, *holding(*granted)]
            case "end":
                holds = holds[1:]
            case "rules":
                known = draw_rules()
            case "capacities":
                capacities = [
                    WorkerCapacity(ObjectKey.of(each, "1"), (JobKey.of(each, "w"),), "n1", rng.randint(0, 2))
                    for each in NAMESPACES
                ]
            case "time":
                now = at(rng.randint(0, 70))
        whole = planning.plan(waiting, holds, known, now, capacities)
        in_parts = planner.plan(PlanInputs(known, waiting, holds, capacities), now)
        assert (outcome(in_parts), in_parts.review_at) == (outcome(whole), whole.review_at)


def test_a_namespace_in_which_nothing_has_changed_is_not_planned_again(monkeypatch):
    planned, planner = [], Planner()
    monkeypatch.setattr(partitions, "plan", lambda *given: planned.append(given[0][0].id) or planning.plan(*given))
    ours, theirs = job(), job(namespace="other")
    known, waiting = rules(ours, theirs), [queued("ours", ours), queued("theirs", theirs)]
    for holds in (holding(running("first", ours)), []):
        planner.plan(PlanInputs(known, waiting, holds), NOW)
    assert planned == ["ours", "theirs", "ours"]


@pytest.mark.parametrize(
    ("unbound", "expected"),
    [
        ([], ["a0", "b0", "a1", "a2"]),
        (["a/j"] * 3, ["b0"]),
        (["c/j"] * 3, ["a0", "b0"]),
        (["a/j", "c/j", "c/j", "c/j"], ["b0"]),
        (["c/j"] * 5, []),
    ],
)
def test_no_namespace_fills_the_ledger_and_the_one_with_the_fewest_grants_goes_first(unbound, expected, monkeypatch):
    monkeypatch.setattr(partitions, "MAX_UNBOUND_GRANTS", 5)
    monkeypatch.setattr(partitions, "MAX_UNBOUND_IN_NAMESPACE", 3)
    names = ("a0", "a1", "a2", "a3", "b0")
    runs = [Candidate(name, JobKey.of(name[0], "j"), name, 0, (NOW, age), 1) for age, name in enumerate(names)]
    result = within_limits(scheduler.Plan(grants=runs), list(map(JobKey, unbound)), NOW)
    assert [run.name for run in result.grants] == expected
    assert {name: wait.reason for name, wait in result.waits.items()} == {
        run.name: "LedgerFull" for run in runs if run.name not in expected
    }
    assert result.review_at == at(1)
