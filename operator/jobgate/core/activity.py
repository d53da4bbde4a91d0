"""Decides what the activity says about an object, a run or a request.

The id of an entry is made from its cause, so that recording it twice stores it once.
"""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from jobgate.core.model.activity import Activity
from jobgate.core.model.cursors import SliceCursor
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import JobDefinition, JobRun, Policy
from jobgate.core.model.records import Run
from jobgate.core.scheduling.calendars import has_expired
from jobgate.core.scheduling.policies import effect_in_words
from jobgate.protocol.activity import Action, Person
from jobgate.protocol.slices import BackfillView, CursorMove
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey

Signed = JobRun | JobHold | Policy
_UNKNOWN = Person()
_ENDS: dict[Action, Action] = {"Pause": "Resume", "ExcludeNode": "IncludeNode"}
_LONGEST_DETAIL = 1000


def entry(
    id_: str, action: Action, kind: str, key: ObjectKey, by: Person, at: datetime, detail: str = "", **fields: Any
) -> Activity:
    fields |= {"namespace": key.namespace, "kind": kind, "name": key.name, "detail": detail[:_LONGEST_DETAIL] or None}
    return Activity.model_construct(id=id_, action=action, by=by, at=at, **fields)


def of_job(
    id_: str, action: Action, key: JobKey, by: Person, reason: str | None, now: datetime, detail: str
) -> Activity:
    return entry(id_, action, kinds.JOB_DEFINITION.name, key, by, now, detail, jobs=[key.name], reason=reason)


def of_backfill(key: JobKey, made: BackfillView, by: Person, reason: str | None, now: datetime) -> Activity:
    detail = f"{made.id}: {made.total:,} of the slices from {format_time(made.start)} to {format_time(made.end)}"
    detail += ", even those that succeeded" if made.mode == "Rerun" else ""
    detail += "" if made.downstream else ", with no downstream work"
    return of_job(f"{key}/{made.id}/1", "Backfill", key, by, reason, now, detail)


def of_cancelled_backfills(
    key: JobKey, by: Person, reason: str | None, now: datetime, before: SliceCursor, after: SliceCursor
) -> Activity:
    ids = [each.id for each in after.backfills if each not in before.backfills]
    return of_job(f"{key}/{ids[0]}/2", "CancelBackfill", key, by, reason, now, ", ".join(ids))


def of_cursor_move(
    key: JobKey, by: Person, request: CursorMove, now: datetime, before: SliceCursor, after: SliceCursor
) -> Activity:
    detail = f"from {format_time(before.position)} to {format_time(after.position)}"
    detail += ", forgetting the gaps" if request.restart else ""
    return of_job(f"{key}/{after.epoch}", "MoveCursor", key, by, request.reason, now, detail)


def of_run(run: Run, action: Action, by: Person, reason: str | None, now: datetime, detail: str = "") -> Activity:
    """For an action that is not written in the run's JobRun or JobHold."""
    kind, jobs = (kinds.JOB_HOLD, []) if run.hold else (kinds.JOB_RUN, [run.job])
    fields = {"jobs": jobs, "run_id": run.id, "reason": reason}
    id_ = f"{run.id}/{run.launch}/{action}/{by.name}/{reason}"
    return entry(_digest(id_), action, kind.name, run.job_run_key, by, now, detail, **fields)


def of_deleted_run(run: Run, now: datetime) -> Activity:
    return of_run(run, "Abort", _UNKNOWN, None, now, "it was deleted before it had ended")


def of_object(signed: Signed, now: datetime) -> list[Activity]:
    if isinstance(signed, Policy):
        return list(_of_policy(signed, now))
    # What a restored object says was done to another object, and has been recorded for that one.
    restored = signed.run_id != signed.meta.uid if isinstance(signed, JobRun) else False
    return [] if restored and signed.meta.generation == 1 else list(_of_request(signed, not restored, now))


def _of_request(request: JobRun | JobHold, is_new: bool, now: datetime) -> Iterator[Activity]:
    meta, spec, signatures = request.meta, request.spec, request.signatures
    if isinstance(request, JobRun):
        kind, run_id, jobs = kinds.JOB_RUN, request.run_id, [request.job]
        detail = f"a rerun of {request.spec.rerun_of}" if request.spec and request.spec.rerun_of else ""
    else:
        failed = request.spec.after_failure
        kind, run_id, jobs, detail = kinds.JOB_HOLD, meta.uid, [failed.job] if failed else [], _held(request)

    def made(id_: str, action: Action, by: Person, at: datetime, reason: str | None, detail: str = "") -> Activity:
        fields = {"jobs": jobs, "run_id": run_id, "reason": reason}
        return entry(f"{meta.uid}/{id_}", action, kind.name, meta.key, by, at, detail, **fields)

    # The numbers keep the order of actions that happened in the same second.
    if is_new:
        action: Action = "Hold" if kind == kinds.JOB_HOLD else "Request"
        yield made("1", action, signatures.created.by, meta.created_at, spec.reason if spec else None, detail)
    if spec and (abort := signatures.fields.get("abort")):
        words = _digest(f"{abort.by.name}/{spec.abort_reason}")
        yield made(f"2/{words}", "Abort", abort.by, abort.at or now, spec.abort_reason)
    if spec and spec.release and (release := signatures.fields.get("release")):
        yield made(f"3/{_digest(spec.release)}", "Release", release.by, release.at or now, spec.release)


def _held(hold: JobHold) -> str:
    spec = hold.spec
    if spec.after_failure:
        return f"after the failure of {spec.after_failure.run}"
    what = f"constraint {spec.constraint}" if spec.constraint else f"cluster constraint {spec.cluster_constraint}"
    return what + (f", key {spec.key}" if spec.key else "") + (", shared" if spec.shared else "")


def _of_policy(policy: Policy, now: datetime) -> Iterator[Activity]:
    meta, spec, signatures = policy.meta, policy.spec, policy.signatures
    assert signatures
    excludes = (spec.excluded_nodes or spec.excluded_node_selector) and not (spec.suspend or spec.quiet_hours)
    action: Action = "ExcludeNode" if excludes else "Pause"
    # Someone else may have written what an edited policy says now.
    edited, by = meta.generation > 1 + spec.lifted, signatures.created.by
    by = by.but(verified=False) if edited else by
    fields = {"jobs": spec.jobs, "reason": spec.reason}
    begun = entry(f"{meta.uid}/1", action, policy.kind.name, meta.key, by, meta.created_at, effect_in_words(spec))
    yield (begun := begun.but(**fields, lasts_with=meta.uid, until=spec.until))
    if lift := signatures.fields.get("lifted"):
        yield _end_of(begun, lift.by, lift.at or now).but(reason=spec.lift_reason)
    elif edited and (edit := policy.edited):
        yield begun.but(id=f"{begun.id}/{meta.generation}", action="Edit", by=edit.by, at=edit.at or now)


def _end_of(begun: Activity, by: Person, at: datetime) -> Activity:
    """A pause and its edits have the same end."""
    end = {
        "id": "/".join([*begun.id.split("/")[:2], "end"]),
        "action": _ENDS.get(begun.action, "Resume"),
        "detail": f"no longer {begun.detail}",
    }
    return begun.but(**end, by=by, at=at, reason=None, lasts_with=None, until=None)


class Changes(NamedTuple):
    entries: list[Activity]
    ended: list[str]
    """The ids of the entries whose pause or exclusion is over."""


def changes(
    lasting: Iterable[Activity], policies: Iterable[Policy], jobs: Iterable[JobDefinition], now: datetime
) -> Changes:
    """Finds the deleted policies and the changes of `suspend`. These leave nothing on an object that could be read."""
    by_uid = {each.meta.uid: each for each in policies}
    definitions = {job.meta.uid: job for job in jobs}
    entries, ended, recorded = [], [], set()
    lasting = sorted(lasting, key=lambda each: (each.action == "Edit", each.at, len(each.id), each.id))
    latest_until = {each.lasts_with: each.until for each in lasting}
    for begun in lasting:
        policy, job = by_uid.get(begun.lasts_with or ""), definitions.get(begun.lasts_with or "")
        if (policy and not has_expired(policy.spec, now)) or (job and (job.spec is None or job.spec.suspend)):
            recorded.add(begun.lasts_with)
            continue
        ended.append(begun.id)
        was_deleted = begun.kind != kinds.JOB_DEFINITION.name and not policy
        until = latest_until[begun.lasts_with]
        if job or (was_deleted and not (until and until <= now)):
            entries.append(_end_of(begun, _UNKNOWN, now))
    for uid, job in definitions.items():
        if job.spec and job.spec.suspend and uid not in recorded:
            detail = "has suspend: true in its definition"
            begun = of_job(f"{uid}/{job.meta.generation}", "Pause", job.key, _UNKNOWN, None, now, detail)
            entries.append(begun.but(lasts_with=uid))
    return Changes(entries, ended)


def missing_mark(signed: Signed) -> dict[str, str]:
    """The annotation that lets anyone restore the object from a backup, although it has other people's names."""
    return {names.RECORDED_ANNOTATION: signed.meta.uid} if signed.signatures and signed.signatures.needs_mark else {}


def is_to_be_deleted(signed: Signed) -> bool:
    """A policy that someone else applied would be applied again."""
    return isinstance(signed, Policy) and signed.spec.lifted and names.CREATED_BY_LABEL in signed.meta.labels


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
