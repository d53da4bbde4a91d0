"""Today's controller takes over what format 1 left, with workers that still speak the protocol of that time.

In the sample, one worker has a live stray of ship and a finished one of pack. Another runs load, and migrate keeps its
hold until a retry.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from jobgate.controller.services.workers import WorkerAccount
from jobgate.core.model.records import Run
from jobgate.protocol.workers import Reports, RunReport
from jobgate.resources import kinds
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import play, until

SAMPLE = Path(__file__).parents[1] / "contracts" / "format_1_strays"
CONTENTS = json.loads((SAMPLE / "contents.json").read_text(encoding="utf-8"))
TAKEN_AT = datetime.fromisoformat("2026-10-25T00:57:54Z")
LIVE = {run.job: run for run in map(Run.model_validate, CONTENTS["runs"].values()) if not run.phase.final}


def load_sample(rig):
    with closing(sqlite3.connect(":memory:")) as copy:
        copy.executescript((SAMPLE / "local.sql").read_text(encoding="utf-8"))
        rig.store.restore(copy)
    by_name = {kind.name: kind for kind in kinds.OWN_KINDS}
    for name, raw in map(json.loads, (SAMPLE / "cluster.jsonl").read_text(encoding="utf-8").splitlines()):
        kind = by_name[name]
        # Records know their JobRuns by UID.
        rig.api.change(kind, rig.api.add(kind, raw), lambda new, raw=raw: new["metadata"].update(raw["metadata"]))


async def upgrade(rig):
    """Each job has a rival that is waiting already. Only that of pack, whose work has ended, may start."""
    await asyncio.sleep((TAKEN_AT - now()).total_seconds())
    for job in ("ship", "pack", "load", "migrate"):
        rig.add(kinds.JOB_DEFINITION, f"{job}-rival", timeouts={"start": "1h"}, **POD)
        rig.add(kinds.CONSTRAINT, job, jobs=[job, f"{job}-rival"])
        rig.request(f"{job}-rival")
    load_sample(rig)
    await rig.start()
    await until(rig.live_jobs)


async def report(rig, run, **news):
    """With no epoch and no job. A worker knows a stray by the id of the run that it was given."""
    attempt = run.current
    held = RunReport(run_id=run.stray_of or run.id, launch=attempt.launch, token=attempt.token, **news)
    reports = Reports(worker=CONTENTS["workers"][run.worker_key]["identity"], settled=attempt.worker.claim, runs=[held])
    return await rig.manager.worker_service.report("shop", reports, WorkerAccount("worker"))


def test_every_live_hold_counts_however_long_the_workers_are_silent():
    async def story(rig):
        await upgrade(rig)
        await asyncio.sleep(900)
        assert rig.live_jobs() == ["pack-rival"]
        held = {(hold.run, hold.token) for hold in rig.manager.semaphore.holds() if hold.job != "shop/pack-rival"}
        assert held == {(each["run"], each["token"]) for each in CONTENTS["ledger"]["holders"].values()}

    play(story)


def test_the_workers_of_a_live_stray_and_of_an_open_attempt_can_report_their_ends():
    async def story(rig):
        await upgrade(rig)
        stray, load = LIVE["ship"], LIVE["load"]
        for _ in range(60):
            assert list((await report(rig, stray)).stop) == [stray.stray_of]
            assert (await report(rig, load)).stop == {}
            await asyncio.sleep(1)
        assert rig.live_jobs() == ["pack-rival"]

        await report(rig, stray, verdict={"result": "Failed"})
        await until(lambda: rig.live_jobs() == ["pack-rival", "ship-rival"], seconds=5)
        await report(rig, load, verdict={"result": "Succeeded", "items": 7})
        await until(lambda: rig.live_jobs() == ["load-rival", "pack-rival", "ship-rival"], seconds=5)
        ended = {run.job: run for run in await rig.store.runs([stray.id, load.id])}
        assert (ended["ship"].phase, ended["ship"].stray_of) == ("Aborted", stray.stray_of)
        assert (ended["load"].phase, ended["load"].items) == ("Succeeded", 7)

    play(story)
