"""Failed batches and damaged records in local mode."""

import sqlite3
from contextlib import closing

from jobgate import Job
from tests.support.kube import eventually
from tests.unit.local.test_local import (
    Gated,
    start,  # noqa: F401
)


def test_a_failed_batch_is_kept_until_it_is_run_again_or_discarded(start):  # noqa: F811
    class Ship(Job):
        topic, batch_size, works = "orders", 1, False

        def execute(self, ctx):
            assert self.works

    scheduler = start(ship := Ship())
    scheduler.publish("orders", "a", "b")
    first, second = eventually(lambda: len(found := scheduler.failed_batches("orders")) == 2 and found)
    ship.works = True
    assert scheduler.wait(scheduler.rerun(first)).messages == first.messages
    assert scheduler.failed_batches("orders") == [second]
    assert (scheduler.discard_failed("orders", second.name), scheduler.failed_batches("orders")) == (1, [])


def test_a_damaged_record_in_the_file_holds_its_job_until_it_is_released(start, tmp_path):  # noqa: F811
    first = start(job := Gated())
    job.gate.set()
    old = first.wait(first.submit("gated"))
    first.stop()
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as file, file:
        file.execute("UPDATE runs SET phase = 'Running', body = x'ff'")

    scheduler = start(job)
    waiting = scheduler.submit("gated")
    eventually(lambda: scheduler.history(phases="Queued")[0].blocker == old.id)
    scheduler.release(scheduler.history(phases="Running")[0], "its process has ended")
    assert scheduler.wait(waiting).phase == "Succeeded"
