"""Endpoints for slice cursors and topics."""

from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from jobgate.controller.services import failed_batches
from jobgate.core.model.bodies import body_of
from jobgate.protocol import messages
from jobgate.protocol.base import Input
from jobgate.protocol.slices import (
    BackfillCancel,
    BackfillRequest,
    BackfillView,
    Coverage,
    CursorMove,
    CursorTarget,
    MovePreview,
)
from jobgate.resources.base import Name
from jobgate.server.routing import IN_NAMESPACE, ApiError, Call, Routes
from jobgate.server.runs import Limit

routes = Routes()

JOB = f"{IN_NAMESPACE}/jobs/{{job}}"
MESSAGES = "/topics/{topic}/messages"
FAILED = f"{IN_NAMESPACE}/topics/{{topic}}/failed"
_NAME = TypeAdapter[str](Name)


class Peek(Input):
    limit: Limit = 50


class FailedPage(Input):
    limit: Annotated[int, Field(ge=1, le=messages.MAX_LISTED)] = 20
    skip: Annotated[int, Field(ge=0, lt=2**31)] = 0


def _topic(call: Call) -> str:
    try:
        return _NAME.validate_python(call.path["topic"])
    except ValidationError:
        raise ApiError(400, "a topic's name has at most 63 lower-case letters, digits, - and .") from None


@routes.add("GET", f"{JOB}/coverage", right=("get", "cursors"), leader=True)
async def get_coverage(call: Call) -> Coverage:
    """Shows which of a job's slices are done, running, failed and due."""
    return await call.manager.trigger_service.coverage(call.job_key)


@routes.add("POST", f"{JOB}/backfills", right=("update", "cursors"), leader=True)
async def backfill(call: Call, request: BackfillRequest) -> BackfillView:
    """Starts a backfill. Its slices get runs as slots become free. With no slices to run, it finishes at once."""
    return await call.manager.trigger_service.backfill(call.job_key, request, await call.person(request))


@routes.add("POST", f"{JOB}/backfills/cancel", right=("update", "cursors"), leader=True)
async def cancel_backfills(call: Call, request: BackfillCancel) -> Coverage:
    """Cancels a backfill. Slices that already have a run are not stopped."""
    return await call.manager.trigger_service.cancel_backfills(call.job_key, request, await call.person(request))


@routes.add("GET", f"{JOB}/cursor/preview", right=("get", "cursors"), leader=True)
async def preview_move(call: Call, target: CursorTarget) -> MovePreview:
    """Shows which slices a move of the cursor would run again or skip. It changes nothing."""
    return await call.manager.trigger_service.preview_move(call.job_key, target)


@routes.add("POST", f"{JOB}/cursor", right=("update", "cursors"), leader=True)
async def move_cursor(call: Call, request: CursorMove) -> Coverage:
    """Sets where the next slice begins. Moving it back runs those slices again."""
    return await call.manager.trigger_service.move_cursor(call.job_key, request, await call.person(request))


@routes.add("POST", IN_NAMESPACE + MESSAGES, right=("create", "messages"), leader=True)
async def publish(call: Call, publication: messages.Publication) -> messages.Published:
    """Publishes messages. If one message is invalid, none is stored."""
    return await call.manager.trigger_service.publish(call.namespace, _topic(call), publication)


@routes.add("POST", f"/v1{MESSAGES}", right=None, leader=True)
async def publish_from_job(call: Call, publication: messages.Publication) -> messages.Published:
    """Publishes messages from a running job's pod, in its own namespace. Use the token in /jobgate/token."""
    run = await call.manager.run_service.run_of_pod(*call.own_pod())
    return await call.manager.trigger_service.publish(run.namespace, _topic(call), publication)


@routes.add("GET", IN_NAMESPACE + MESSAGES, right=("list", "messages"))
async def peek(call: Call, wanted: Peek) -> messages.PendingMessages:
    """Lists the oldest messages that no run has taken."""
    pending = await call.store.pending_messages(call.namespace, _topic(call), wanted.limit)
    return messages.PendingMessages(messages=[body_of(messages.MessageBody, each) for each in pending])


@routes.add("GET", f"{IN_NAMESPACE}/topics", "/v1/topics", right=("list", "messages"))
async def list_topics(call: Call) -> messages.Topics:
    """Lists the topics that have pending or failed messages."""
    return await failed_batches.topics(call.store, call.namespace or None)


@routes.add("GET", FAILED, right=("list", "messages"))
async def list_failed(call: Call, wanted: FailedPage) -> messages.FailedBatches:
    """Lists the batches that did not succeed. To run one again, create a JobRun with its run's id as `rerunOf`."""
    return await failed_batches.listing(call.store, call.namespace, _topic(call), wanted.limit, wanted.skip)


@routes.add("POST", f"{FAILED}/discard", right=("update", "records"), leader=True)
async def discard_failed(call: Call, request: messages.Discard) -> messages.Discarded:
    """Discards the messages of failed batches. Their records are then deleted when they expire, like other records."""
    by = await call.person(request)
    return await failed_batches.discard(call.manager.activity, call.namespace, _topic(call), request, by)
