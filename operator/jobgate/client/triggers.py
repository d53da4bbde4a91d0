"""Topics and their messages, and the coverage, backfills and cursor of a sliced job."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count, islice

from jobgate.client.checks import listed, name_of, valid
from jobgate.client.deadline import OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.errors import InvalidRequest, JobError, NotFound, RunNotFound, Unreachable, WaitTimeout
from jobgate.client.runs import RunMethods
from jobgate.client.views import RunView
from jobgate.protocol import messages as bodies
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.messages import MAX_LISTED, Discard, FailedBatch, NewMessage, Publication, Published
from jobgate.protocol.slices import (
    BackfillCancel,
    BackfillMode,
    BackfillRequest,
    BackfillView,
    Coverage,
    CursorMove,
    CursorTarget,
    MovePreview,
)

_RETRY_DELAYS = (0.5, 2)


class TriggerMethods(RunMethods):
    def publish(
        self,
        topic: str,
        messages: str | Iterable[str | NewMessage],
        *,
        key: str | None = None,
        delay: timedelta | str | None = None,
        request_id: str | None = None,
    ) -> Published:
        """Checks all messages before it sends any. Repeating a call with the same `request_id` adds no duplicates."""
        path, request_id = _topic_path(topic), request_id or secrets.token_hex(8)
        given = listed(messages)
        if key is not None and (len(given) != 1 or not isinstance(given[0], str)):
            raise InvalidRequest(f"a key belongs to one message's text, and {len(given)} messages were given")
        new = [each if isinstance(each, NewMessage) else valid(NewMessage, body=each, key=key) for each in given]
        try:
            for number, message in enumerate(new, 1):
                bodies.check_size(message.body, f"message {number}")
        except OverLimit as error:
            raise InvalidRequest(str(error)) from None
        requests = [
            valid(Publication, messages=part, delay=delay or timedelta(0), request_id=f"{request_id}/{number}")
            for number, part in enumerate(bodies.in_requests(new))
        ]
        stored = duplicates = 0
        for request in requests:
            try:
                answer = self._publish(path, request)
            except JobError as error:
                if not (stored or isinstance(error, Unreachable)):
                    raise
                advice = f"to send the rest without duplicates, repeat the call with the request id {request_id}"
                raise type(error)(f"{error}; {stored + duplicates} of {len(new)} are confirmed; {advice}") from None
            stored, duplicates = stored + answer.stored, duplicates + answer.duplicates
        return Published(stored=stored, duplicates=duplicates)

    def topics(self, *, all_namespaces: bool = False) -> list[bodies.Topic]:
        """The topics that have pending or failed messages."""
        return self._get(bodies.Topics, "/topics", all_namespaces=all_namespaces).topics

    def peek(self, topic: str, limit: int = 50) -> list[bodies.MessageBody]:
        """The oldest messages that no run has taken. They stay in the topic."""
        return self._get(bodies.PendingMessages, _topic_path(topic), {"limit": limit}).messages

    def failed_batches(self, topic: str, limit: int = 50) -> list[FailedBatch]:
        """The oldest batches that ended without success, with their messages."""
        if limit < 1:
            raise InvalidRequest("limit must be at least 1")
        return list(islice(self._failed_batches(topic, min(limit, MAX_LISTED)), limit))

    def rerun_failed(
        self,
        topic: str,
        runs: str | Iterable[str] = (),
        *,
        all: bool = False,
        reason: str | None = None,
        request_id: str | None = None,
    ) -> list[RunView]:
        """Requests a rerun of the named batches, or of all. It skips batches that already have a rerun.

        Repeating a call with the same `request_id` runs no batch a second time, even if its rerun has failed too.
        """
        wanted = set(valid(Discard, runs=listed(runs), all=all).runs)
        # List all batches first, since a rerun changes the list. Drop their messages, which may be many.
        found = [each.but(messages=[]) for each in self._failed_batches(topic, MAX_LISTED)]
        if unknown := sorted(wanted - {name for each in found for name in (each.run_id, each.name)}):
            raise RunNotFound(f"{unknown[0]} is not a failed batch of topic {topic}; nothing was requested")
        chosen = [each for each in found if not each.rerun and (all or wanted & {each.run_id, each.name})]
        requested: list[RunView] = []
        for batch in chosen:
            try:
                of_batch = request_id and f"{request_id}/{batch.run_id}"
                requested.append(self.rerun(batch.run_id, reason=reason, request_id=of_batch))
            except JobError as error:
                error.args = (f"{batch.name}: {error}; {len(requested)} of {len(chosen)} reruns were requested",)
                raise
        return requested

    def discard_failed(
        self, topic: str, runs: str | Iterable[str] = (), *, all: bool = False, reason: str | None = None
    ) -> int:
        """Discards the messages of the named batches, or of all. Returns the number of batches."""
        body = valid(Discard, runs=listed(runs), all=all, reason=reason)
        return self._act(bodies.Discarded, _topic_path(topic, "failed/discard"), body).batches

    def _failed_batches(self, topic: str, page: int) -> Iterator[FailedBatch]:
        for skip in count(0, page):
            found = self._get(bodies.FailedBatches, _topic_path(topic, "failed"), {"limit": page, "skip": skip}).batches
            yield from found
            if len(found) < page:
                return

    def _publish(self, path: str, request: Publication) -> Published:
        def send() -> Published:
            # A job pod needs no role to publish in its own namespace.
            if self._namespace is None and self._api.is_job_pod:
                return self._api.call(Published, "POST", f"/v1{path}", "", body=request.to_json())
            return self._post(Published, path, request.to_json())

        for delay in _RETRY_DELAYS:
            with suppress(Unreachable):
                return send()
            time.sleep(delay)
        return send()

    def coverage(self, job: str) -> Coverage:
        return self._get(Coverage, _job_path(job, "coverage"))

    def backfill(
        self,
        job: str,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        mode: BackfillMode = "Missing",
        dry_run: bool = False,
        downstream: bool = True,
        reason: str | None = None,
        plan: str | None = None,
        request_id: str | None = None,
    ) -> BackfillView:
        """Requests the slices of a range. They start as slots become free. If there is nothing to do, `total` is 0.

        The slices of other jobs that depend on them run again too. Without `downstream`, those become gaps.
        With the `plan` of a dry run, it is refused if it would now run other slices. Repeating a call with the same
        `request_id` returns the first backfill.
        """
        request = valid(
            BackfillRequest,
            start=start,
            end=end,
            mode=mode,
            dry_run=dry_run,
            downstream=downstream,
            reason=reason,
            plan=plan,
            request_id=request_id,
        )
        return self._act(BackfillView, _job_path(job, "backfills"), request)

    def watch_backfill(self, job: str, id_: str, timeout: Timeout = None) -> Iterator[BackfillView]:
        """Yields each change until the backfill has finished. It keeps waiting while the operator restarts."""
        deadline, outage, last = WaitLimit(timeout), WaitLimit(0), None
        while True:
            try:
                view = next((each for each in self.coverage(job).backfills if each.id == id_), None)
            except Unreachable:
                if not outage.left:
                    raise
            else:
                if view is None:
                    raise NotFound(f"job {job} has no backfill {id_}")
                if view != last:
                    yield (last := view)
                if view.finished:
                    return
                outage = WaitLimit(OUTAGE_SECONDS)
            if not deadline.left:
                raise WaitTimeout(f"backfill {id_} has not finished yet; it continues")
            time.sleep(min(1, deadline.left))

    def cancel_backfills(self, job: str, id_: str | None = None, *, reason: str | None = None) -> Coverage:
        """Cancels one backfill, or all. Slices that already have a run are not stopped."""
        return self._act(Coverage, _job_path(job, "backfills/cancel"), valid(BackfillCancel, id=id_, reason=reason))

    def preview_move(self, job: str, to: datetime, *, restart: bool = False) -> MovePreview:
        """Which slices `move_cursor` would run again or skip. It changes nothing."""
        target = valid(CursorTarget, to=to, restart=restart)
        return self._get(MovePreview, _job_path(job, "cursor/preview"), target.to_json())

    def move_cursor(
        self,
        job: str,
        to: datetime,
        *,
        restart: bool = False,
        reason: str | None = None,
        plan: str | None = None,
        request_id: str | None = None,
    ) -> Coverage:
        """Moving back runs slices again. Moving forward leaves a gap, unless `restart` restarts the watermark there.

        With the `plan` of a preview, it is refused if its effect would now be another. Repeating a call with the same
        `request_id` moves nothing.
        """
        request = valid(CursorMove, to=to, restart=restart, reason=reason, plan=plan, request_id=request_id)
        return self._act(Coverage, _job_path(job, "cursor"), request)


def _topic_path(topic: str, part: str = "messages") -> str:
    return f"/topics/{name_of('topic', topic)}/{part}"


def _job_path(job: str, rest: str) -> str:
    return f"/jobs/{name_of('job', job)}/{rest}"
