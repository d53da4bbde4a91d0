"""The runs that a worker has, and what it says and hears of them. No I/O, and no clock."""

from dataclasses import dataclass

from jobgate.core.records import Verdict
from jobgate.core.wire import MAX_BODY_BYTES
from jobgate.core.workers import Assignment, Instructions, RunReport
from jobgate.sdk.runtime.runner import Runner

# The rest is for the worker's identity, and for naming each of its runs.
_ROOM_FOR_NEWS = MAX_BODY_BYTES * 2 // 3
_CLOSED = "the operator has closed this attempt"


@dataclass(eq=False)
class Held:
    assignment: Assignment
    runner: Runner
    verdict: Verdict | None = None
    unknown: bool = False
    """The operator has lost its record, and needs the assignment."""

    def report(self, with_news: bool) -> RunReport:
        context, journal = self.assignment.context, self.runner.journal
        update = journal.next_update() if with_news else None
        return RunReport(
            run_id=context.run_id,
            launch=self.assignment.launch,
            token=context.fencing_token,
            update=update,
            # A verdict closes the record, so it goes with the last update.
            verdict=self.verdict if with_news and not journal.has_more else None,
            assignment=self.assignment if with_news and self.unknown else None,
        )


Snapshot = list[tuple[Held, RunReport]]


class Holdings(dict[str, Held]):
    """By run id: all that is running, or whose verdict the operator has yet to take."""

    def add(self, held: Held) -> None:
        # Answers name runs, not launches. Being given a later launch shows that the earlier one is closed.
        if earlier := self.get(held.assignment.context.run_id):
            earlier.runner.stop.request(_CLOSED)
        self[held.assignment.context.run_id] = held

    def snapshot(self) -> Snapshot:
        """Lists every run. Those whose news does not fit come first next time."""
        snapshot, used = [], 0
        for run_id, held in list(self.items()):
            report = held.report(with_news=True)
            if report.update or report.verdict or report.assignment:
                size = len(report.model_dump_json(exclude_defaults=True).encode())
                if used and used + size > _ROOM_FOR_NEWS:
                    report = held.report(with_news=False)
                else:
                    used += size
                    self[run_id] = self.pop(run_id)
            snapshot.append((held, report))
        return snapshot

    def hear(self, snapshot: Snapshot, reply: Instructions) -> bool:
        """Returns whether there is more to say that should not wait for a heartbeat."""
        stale, unknown, urgent = set(reply.stale), set(reply.unknown), False
        for held, report in snapshot:
            run_id = report.run_id
            if self.get(run_id) is not held:
                continue
            held.unknown = run_id in unknown
            if held.unknown:
                # More to send would hold back the verdict, and work that has ended would be taken for running.
                if report.verdict or held.verdict is None:
                    held.runner.journal.resend_data()
                urgent |= report.assignment is None
            elif run_id in stale or report.verdict:
                del self[run_id]
                if held.verdict is None:
                    held.runner.stop.request(_CLOSED)
            else:
                if report.update:
                    held.runner.journal.confirm()
                if run_id in reply.stop:
                    held.runner.stop.request(reply.stop[run_id])
                urgent |= held.verdict is not None
        return urgent
