"""Reads the records and the holds. The checks themselves are in tools/audit.py."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from jobgate.client.errors import InvalidRequest, RunNotFound
from jobgate.client.queries import QueryMethods
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun
from jobgate.resources import kinds
from jobgate.resources.base import Instant, Model
from jobgate.resources.run import ACTIVE_PHASES, FINAL_PHASES
from jobgate.tools import audit
from jobgate.tools.audit import Reading, Violation

# Long enough for an operator to free the hold of a run that has ended.
_SETTLE_SECONDS = 5


class AuditReport(Model):
    since: Instant
    records: int
    holds: int
    violations: list[Violation]
    unchecked: list[str]
    """What could not be checked, and why."""


class AuditMethods(QueryMethods):
    def audit(
        self, *, since: datetime | None = None, skew: timedelta = timedelta(seconds=5), all_namespaces: bool = False
    ) -> AuditReport:
        """Checks the records, by default of the last seven days, and the holds against jobgate's guarantees."""
        now = self._cluster.now()
        since = since or now - timedelta(days=7)
        if since.tzinfo is None or since > now:
            raise InvalidRequest("since must be in the past, and have a time zone")
        reading, unchecked = self._read_for_audit(since, skew, all_namespaces)
        if violations := audit.check(reading):
            time.sleep(_SETTLE_SECONDS)
            reading, unchecked = self._read_for_audit(since, skew, all_namespaces)
            violations = audit.confirmed(violations, audit.check(reading))
        unchecked += audit.unchecked(reading)
        return AuditReport(
            since=since, records=len(reading.runs), holds=len(reading.holds), violations=violations, unchecked=unchecked
        )

    def _read_for_audit(self, since: datetime, skew: timedelta, everywhere: bool) -> tuple[Reading, list[str]]:
        scope = self._scope(everywhere)
        requests = list(map(JobRun.read, self._cluster.find(kinds.JOB_RUN, scope)))
        holds = self.holds(all_namespaces=everywhere)
        # A run that finishes moves to the front of the history, so one pass over all phases could miss it.
        runs = {run.id: run for run in self.history(phases=ACTIVE_PHASES, all_namespaces=everywhere)}
        runs |= {run.id: run for run in self.history(phases=FINAL_PHASES, since=since, all_namespaces=everywhere)}
        # Read the specs after the records, so that no record is checked against a spec that is older than the record.
        jobs = self._cluster.find(kinds.JOB_DEFINITION, scope)
        constraints, complete = self._find_rules(kinds.CONSTRAINT, kinds.CLUSTER_CONSTRAINT, everywhere)
        unchecked = [] if complete else ["ClusterJobConstraints, which you may not list"]
        reading = Reading(
            now=self._cluster.now(),
            since=since,
            runs=runs,
            holds=holds,
            jobs={job.key: job for job in map(JobDefinition.read, jobs)},
            constraints=list(map(Constraint.read, constraints)),
            requests=requests,
            edited={raw["metadata"]["uid"]: audit.last_edit(raw) for raw in (*jobs, *constraints)},
            skew=skew,
        )
        wanted = {each.run: each.job.namespace for each in holds if not each.worker}
        wanted |= {each.run_id: each.meta.namespace for each in requests if audit.needs_record(each, reading)}
        older = {}
        for run_id in wanted.keys() - runs.keys():
            # The id may be invalid, since a user can write anything in a JobRun's annotation.
            with suppress(RunNotFound, InvalidRequest):
                older[run_id] = self.in_namespace(wanted[run_id]).record(run_id)
        return replace(reading, runs=runs | older), unchecked
