"""Tracks a worker's runs, builds its reports, and applies the replies. It uses no I/O and no clock."""

from dataclasses import dataclass

from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import Assignment, Assignments, Claim, Identity, Instructions, RunReport
from jobgate.sdk.runner import Runner

# For updates, results and assignments. The rest of a report is for the worker's identity and the list of its runs.
_MAX_DETAIL_BYTES = MAX_BODY_BYTES * 2 // 3
_CLOSED = "the operator has closed this attempt"


@dataclass(eq=False, slots=True)
class ActiveRun:
    assignment: Assignment
    runner: Runner
    result: JobResult | None = None
    unknown: bool = False
    """The operator has lost the run's record, and needs the assignment."""
    unsaved: bool = False
    """The operator could not save the latest report of this run."""
    problem: str | None = None
    """Why the operator last ignored part of a report of this run."""

    def report(self, with_details: bool) -> RunReport:
        context, buffer = self.assignment.context, self.runner.buffer
        update = buffer.next_update() if with_details else None
        return RunReport(
            run_id=context.run_id,
            job=context.job,
            launch=self.assignment.launch,
            token=context.fencing_token,
            update=update,
            # A result closes the record, so it is sent with the last update.
            verdict=self.result if with_details and not buffer.has_more else None,
            assignment=self.assignment if with_details and self.unknown else None,
        )


Snapshot = list[tuple[ActiveRun, RunReport]]


class ActiveRuns:
    """A run stays here until it has ended and the operator has accepted its result."""

    def __init__(self) -> None:
        self.epoch: str | None = None
        self.settled = 0
        """The highest claim that has been answered or given up."""
        self._last_claim = 0
        self._runs: dict[tuple[str, int], ActiveRun] = {}

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def has_unsaved(self) -> bool:
        return any(run.unsaved for run in self._runs.values())

    def claim(self, worker: Identity, free: int) -> Claim:
        self._last_claim = self.settled + 1
        return Claim(worker=worker, epoch=self.epoch, number=self._last_claim, free=free)

    def is_open(self, claim: Claim) -> bool:
        return claim.number > self.settled

    def settle(self, claim: Claim, answer: Assignments | None) -> list[Assignment]:
        """Returns the runs to start. Add them before any await, or a report could settle the claim without them."""
        if not self.is_open(claim):
            return []
        self.settled = claim.number
        return answer.runs if answer else []

    def add(self, run: ActiveRun) -> None:
        context = run.assignment.context
        # A later launch of the same run means that the operator has closed the earlier launch.
        for (run_id, _), earlier in self._runs.items():
            if run_id == context.run_id:
                earlier.runner.stop.request(_CLOSED)
        self._runs[context.run_id, context.fencing_token] = run

    def snapshot(self) -> Snapshot:
        """Lists every run. Runs whose details do not fit come first in the next report."""
        snapshot, used = [], 0
        for key, run in list(self._runs.items()):
            report = run.report(with_details=True)
            if report.update or report.verdict or report.assignment:
                size = len(report.model_dump_json(exclude_defaults=True).encode())
                if used and used + size > _MAX_DETAIL_BYTES:
                    report = run.report(with_details=False)
                else:
                    used += size
                    self._runs[key] = self._runs.pop(key)
            snapshot.append((run, report))
        return snapshot

    def apply_reply(self, snapshot: Snapshot, reply: Instructions) -> bool:
        """Returns whether the next report should be sent at once, without waiting for the heartbeat."""
        unknown, urgent = set(reply.unknown), reply.epoch != self.epoch
        if urgent:
            # Give up the open claim. Its answer may still arrive, but the next report will not list its runs.
            self.epoch, self.settled = reply.epoch, self._last_claim
        for run, report in snapshot:
            if report.run_id in reply.stop:
                run.runner.stop.request(reply.stop[report.run_id])
            run.unsaved = report.run_id in unknown and report.run_id in reply.problems
            if run.unsaved:
                continue
            run.unknown = report.run_id in unknown
            if run.unknown:
                # More data would delay an unsent result, and the operator would treat finished work as running.
                if report.verdict or run.result is None:
                    run.runner.buffer.resend_data()
                urgent |= report.assignment is None
            elif report.verdict:
                del self._runs[report.run_id, report.token]
            else:
                if report.update:
                    run.runner.buffer.confirm()
                urgent |= run.result is not None
        return urgent
