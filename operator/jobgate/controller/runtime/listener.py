"""Tracks when the operator could not receive reports, so that it does not blame a job for that silence."""

from collections.abc import Collection
from datetime import datetime

from jobgate.controller.runtime.clock import Clock
from jobgate.core.model.records import Run


class ReportListener:
    def __init__(self, now: Clock) -> None:
        self.since = now()
        """When the operator last became able to receive reports."""
        self._now = now
        self._missed_at: dict[str, datetime] = {}
        """By run id, when the store last failed to save a report."""

    def note_missed(self, run_id: str) -> None:
        self._missed_at[run_id] = self._now()

    def since_for(self, run: Run) -> datetime:
        """Reports that the run sent before this time may have been missed, or lost with the store."""
        return max(self.since, self._missed_at.get(run.id, self.since))

    def keep_only(self, run_ids: Collection[str]) -> None:
        self._missed_at = {run_id: time for run_id, time in self._missed_at.items() if run_id in run_ids}
