import random
from dataclasses import replace

import pytest

from jobgate.core.scheduling import planning
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.occupancy import OccupancyCounter, all_holds, blocking_holds
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.resources.hold import JobHoldSpec
from tests.unit.builders import NOW, constraint, holding, job, queued, retrying, rules, running

LABELS = ({}, {"db": "a"}, {"db": "b"})


def count(runs, grants=(), others=(), later=None, counter=None):
    by_job = {}
    for run in runs:
        by_job.setdefault(run.job_key, {})[run.id] = run
    return (counter or OccupancyCounter()).count(by_job, grants, others, later or {})


def draw_rules(rng, jobs):
    def members():
        return rng.choice([{"jobs": rng.sample("abcd", 2)}, {"selector": {"matchLabels": rng.choice(LABELS[1:])}}])

    own = [constraint(name=f"c{n}", namespace=rng.choice("xy"), **members()) for n in range(2)]
    shared = constraint(*(each.meta.key for each in rng.sample(jobs, 2)), namespace=None)
    return rules(*jobs, *own, shared)


@pytest.mark.parametrize("seed", range(30))
def test_remembered_counts_and_only_the_blocking_holds_give_the_plan_of_the_whole(seed):
    rng, counter = random.Random(seed), OccupancyCounter()
    jobs = [job(name, namespace, rng.choice(LABELS), maxConcurrent=2) for name in "abcd" for namespace in "xy"]
    known, runs, grants, others, later = draw_rules(rng, jobs), [], [], [], {}
    for step in range(40):
        of, name = rng.choice(jobs), f"r{step}"
        match rng.choice(["run", "run", "hold", "grant", "unrecorded", "relabel", "end", "rules"]):
            case "run":
                make = rng.choice([queued, running, lambda *given, **more: retrying(*given, keep_hold=True, **more)])
                runs.append(make(name, of, labels=rng.choice(LABELS)))
            case "hold":
                spec = JobHoldSpec(constraint=rng.choice(["c0", "c1"]))
                runs.append(rng.choice([queued, running])(name, of, job="hold:c", hold=spec))
            case "grant":
                grants = [Grant.of(run, run.launch, step, NOW) for run in runs if run.waiting and rng.random() < 0.3]
            case "unrecorded":
                (hold,) = holding(running(name, of, labels=rng.choice(LABELS)))
                others.append(replace(hold, worker=rng.choice([None, OnWorker("w", "host", "it is silent")])))
            case "relabel" if runs:
                run = rng.choice(runs)
                later[run.job_key, run.id] = [rng.choice(LABELS)]
            case "end":
                runs, others = runs[1:], others[1:]
            case "rules":
                known = draw_rules(rng, jobs)
        counted = count(runs, grants, others, later, counter)
        assert counted == count(runs, grants, others, later)
        waiting = [run for each in counted.values() for run in each.waiting]
        whole = planning.plan(waiting, all_holds(counted), known, NOW)
        assert planning.plan(waiting, blocking_holds(counted, waiting, known), known, NOW) == whole


def test_a_job_that_has_not_changed_is_not_counted_again_and_one_that_cannot_block_is_left_out():
    backup, migrate, other = job("backup"), job("migrate"), job("other")
    known, counter = rules(backup, migrate, other, constraint("backup", "migrate")), OccupancyCounter()
    holders, waiting = [running("backup-1", backup), running("other-1", other)], [queued("migrate-1", migrate)]
    before, after = count(holders, counter=counter), count(holders + waiting, counter=counter)
    assert after[other.key] is before[other.key]
    assert [hold.name for hold in blocking_holds(after, waiting, known)] == ["backup-1"]


def test_only_work_that_no_record_or_grant_shows_is_unrecorded():
    started, granted, lost, kept = running("started"), queued("granted"), queued("lost"), retrying("k", keep_hold=True)
    others = holding(started, running("lost"), running("unknown"))
    (counted,) = count([started, granted, lost, kept], [Grant.of(granted, 1, 9, NOW)], others).values()
    assert (len(counted.holds), counted.unrecorded, counted.waiting) == (5, 2, [lost, kept])
