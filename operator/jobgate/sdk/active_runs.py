"""The runs that a worker has, and what it says and hears of them. No I/O, and no clock."""

from dataclasses import dataclass

from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import Assignment, Assignments, Claim, Identity, Instructions, RunReport
from jobgate.sdk.runner import Runner

# The rest is for the worker's identity, and for naming each of its runs.
_ROOM_FOR_NEWS = MAX_BODY_BYTES * 2 // 3
_CLOSED = "the operator has closed this attempt"


@dataclass(eq=False)
class ActiveRun:
    assignment: Assignment
    runner: Runner
    verdict: JobResult | None = None
    unknown: bool = False
    """The operator has lost its record, and needs the assignment."""
    unsaved: bool = False
    """The operator could not take its latest news."""
    problem: str | None = None
    """Why the operator last left out some of its news."""

    def report(self, with_news: bool) -> RunReport:
        context, journal = self.assignment.context, self.runner.journal
        update = journal.next_update() if with_news else None
        return RunReport(
            run_id=context.run_id,
            job=context.job,
            launch=self.assignment.launch,
            token=context.fencing_token,
            update=update,
            # A verdict closes the record, so it goes with the last update.
            verdict=self.verdict if with_news and not journal.has_more else None,
            assignment=self.assignment if with_news and self.unknown else None,
        )


Snapshot = list[tuple[ActiveRun, RunReport]]


class ActiveRuns:
    """All that is running, or whose verdict the operator has yet to take. Nothing else makes it forget a run."""

    def __init__(self) -> None:
        self.epoch: str | None = None
        self.settled = 0
        """The highest claim that has been answered or given up."""
        self._asked = 0
        self._held: dict[tuple[str, int], ActiveRun] = {}

    def __len__(self) -> int:
        return len(self._held)

    @property
    def has_unsaved(self) -> bool:
        return any(held.unsaved for held in self._held.values())

    def claim(self, worker: Identity, free: int) -> Claim:
        self._asked = self.settled + 1
        return Claim(worker=worker, epoch=self.epoch, number=self._asked, free=free)

    def is_open(self, claim: Claim) -> bool:
        return claim.number > self.settled

    def settle(self, claim: Claim, answer: Assignments | None) -> list[Assignment]:
        """The runs to start. Add them before any await, so that no report can settle the claim and lack them."""
        if not self.is_open(claim):
            return []
        self.settled = claim.number
        return answer.runs if answer else []

    def add(self, held: ActiveRun) -> None:
        context = held.assignment.context
        # Being given a later launch shows that the earlier one is closed.
        for (run_id, _), earlier in self._held.items():
            if run_id == context.run_id:
                earlier.runner.stop.request(_CLOSED)
        self._held[context.run_id, context.fencing_token] = held

    def snapshot(self) -> Snapshot:
        """Lists every run. Those whose news does not fit come first next time."""
        snapshot, used = [], 0
        for key, held in list(self._held.items()):
            report = held.report(with_news=True)
            if report.update or report.verdict or report.assignment:
                size = len(report.model_dump_json(exclude_defaults=True).encode())
                if used and used + size > _ROOM_FOR_NEWS:
                    report = held.report(with_news=False)
                else:
                    used += size
                    self._held[key] = self._held.pop(key)
            snapshot.append((held, report))
        return snapshot

    def hear(self, snapshot: Snapshot, reply: Instructions) -> bool:
        """Returns whether there is more to say that should not wait for a heartbeat."""
        unknown, urgent = set(reply.unknown), reply.epoch != self.epoch
        if urgent:
            # An answer from the last epoch may still be on its way, and the next report will not list its runs.
            self.epoch, self.settled = reply.epoch, self._asked
        for held, report in snapshot:
            if report.run_id in reply.stop:
                held.runner.stop.request(reply.stop[report.run_id])
            held.unsaved = report.run_id in unknown and report.run_id in reply.problems
            if held.unsaved:
                continue
            held.unknown = report.run_id in unknown
            if held.unknown:
                # More to send would hold back the verdict, and work that has ended would be taken for running.
                if report.verdict or held.verdict is None:
                    held.runner.journal.resend_data()
                urgent |= report.assignment is None
            elif report.verdict:
                del self._held[report.run_id, report.token]
            else:
                if report.update:
                    held.runner.journal.confirm()
                urgent |= held.verdict is not None
        return urgent
