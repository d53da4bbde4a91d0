"""Reads and writes the object that stands behind a run, which is a JobRun or a JobHold."""

import hashlib
import json
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from jobgate.client import errors
from jobgate.client.base import ClientBase
from jobgate.client.checks import valid
from jobgate.client.views import RunView
from jobgate.connection.replies import decode
from jobgate.protocol.activity import ActionRequest
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

# A watch must end before the HTTP read times out.
WATCH_SECONDS = 25


def abort_fields(reason: str | None) -> Json:
    return {"abort": True, "abortReason": valid(ActionRequest, reason=reason).reason}


def new_name(prefix: str, request_id: str | None = None) -> str:
    """A name of up to 63 characters. The same `request_id` gives the same name, which can exist only once."""
    suffix = hashlib.sha256(f"{prefix}/{request_id}".encode()).hexdigest()[:12] if request_id else secrets.token_hex(4)
    return f"{prefix[: 62 - len(suffix)].rstrip('.-')}-{suffix}"


class RequestMethods(ClientBase):
    def _create(self, kind: Kind, metadata: Json, spec: Json) -> RunView:
        """`metadata` must have a fixed name. With generateName, a repeated request could create a second object."""
        name = metadata["name"]
        try:
            return RunView.read(self._cluster.create(kind, self.namespace, metadata, spec))
        except (errors.WrongState, errors.Unreachable) as error:
            with suppress(errors.JobError):
                if raw := self._cluster.get(kind, self.namespace, name):
                    return RunView.read(raw)
            raise type(error)(f"{error}; {kind.name} {name} may or may not have been created") from None

    def _reread(self, view: RunView) -> RunView | None:
        """None if the object is gone."""
        raw = self._cluster.get(view.kind, view.namespace, view.name)
        # A newer object may have the same name.
        return now if raw and (now := RunView.read(raw)).run_id == view.run_id else None

    def _updates(self, view: RunView, seconds: float, read: Callable[[RunView], RunView]) -> Iterator[RunView]:
        """The changes within `seconds`. If the object cannot be watched, `read` gives its current state."""
        if view.job_run:
            # Start from the last version seen, so that the run's end is not missed if the object is pruned at once.
            query = {
                "watch": True,
                "fieldSelector": f"metadata.name={view.name}",
                "resourceVersion": view.job_run["metadata"]["resourceVersion"],
                "timeoutSeconds": max(1, math.ceil(seconds)),
            }
            try:
                for line in self._cluster.lines(view.kind.path(view.namespace), query):
                    event = decode(line.encode())
                    if event["type"] not in ("ADDED", "MODIFIED"):
                        break
                    yield RunView.read(event["object"])
                else:
                    return
            except (errors.AccessDenied, json.JSONDecodeError):
                pass  # The user may not watch, or the stream broke. Poll instead.
        time.sleep(min(0.5, seconds))
        yield read(view)

    def _patch(self, view: RunView, spec: Json, *, if_unchanged: bool = False) -> RunView:
        assert view.job_run
        conditions = ("uid", "resourceVersion") if if_unchanged else ("uid",)
        patch = self._cluster.signed(spec)
        patch["metadata"] |= {name: view.job_run["metadata"][name] for name in conditions}
        return RunView.read(self._cluster.patch(view.kind, view.namespace, view.name, patch))

    def _withdraw(self, view: RunView) -> str:
        """Aborts the JobRun. The caller will be told that the request failed, so it must not run later."""
        try:
            self._patch(view, abort_fields("the request was withdrawn"))
        except errors.JobError as error:
            return f"JobRun {view.name} could not be withdrawn, and may still run ({error})"
        return f"JobRun {view.name} was withdrawn"
