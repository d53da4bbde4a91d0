"""What it means when the API server refuses a run's pod."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from jobgate.core.model.records import Run
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle
from jobgate.resources.base import format_duration
from jobgate.resources.definition import JobSpec
from jobgate.resources.quantities import not_a_quantity, quantity
from jobgate.resources.reasons import Reason

# A 403 has the same form whether it is about the pod or about the cluster's state. So it counts as temporary, unless
# it is known to come from Pod Security, a webhook, an admission policy, a quota's rules or a LimitRange.
_PERMANENT = re.compile(r"violates PodSecurity|denied (the )?request|: must specify |(usage|ratio) per (Container|Pod)")
_QUANTITY_FIELD = re.compile(r".*\.(resources\.(limits|requests)\..+|overhead\..+|emptyDir\.sizeLimit|divisor)")


def kind_of(refusal: Refused) -> Reason:
    """InvalidPod is final. A run waits for a quota with no time limit, and for anything else until `timeouts.start`."""
    if refusal.status in (400, 413, 422) or (refusal.status == 403 and _PERMANENT.search(refusal.message)):
        return Reason.INVALID_POD
    return Reason.QUOTA_EXCEEDED if "exceeded quota" in refusal.message else Reason.POD_REFUSED


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{path}.{key}")
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _leaves(each, f"{path}[{index}]")
    elif value is not None:
        yield path, value


def _bad_quantity(spec: JobSpec) -> str | None:
    for path, value in _leaves((spec.template or {}).get("spec"), "spec.template.spec"):
        if _QUANTITY_FIELD.fullmatch(path) and quantity(value) is None:
            return f"{path[:300]}: {not_a_quantity(value)}"
    return None


def cause_of(refusal: Refused, spec: JobSpec) -> str:
    if kind_of(refusal) is not Reason.INVALID_POD:
        # Leave out the pod's name, which would change the status with each try.
        return (refusal.message.partition("is forbidden: ")[2] or refusal.message)[:1800]
    # The API server names no field for a quantity that it cannot decode.
    return (_bad_quantity(spec) if refusal.status == 400 else None) or refusal.message[:2000]


def refused(run: Run, refusal: Refused, now: datetime) -> Run:
    kind, cause, limit = kind_of(refusal), cause_of(refusal, run.spec), run.spec.timeouts.start
    if kind is Reason.INVALID_POD:
        return lifecycle.finish(run, lifecycle.failed(kind, cause), now)
    again = lifecycle.requeue(run, kind, f"the pod was refused, and will be tried again: {cause}", now)
    if kind is Reason.QUOTA_EXCEEDED:
        return again.but(refused_for=None)
    spent = run.refused_for or timedelta(0)
    if spent >= limit:
        message = f"not started within {format_duration(limit)}: the pod was refused: {cause}"
        return lifecycle.finish(run, lifecycle.timed_out(Reason.START_TIMEOUT, message), now)
    assert again.not_before
    pause = min(again.not_before - now, limit - spent)
    return again.but(not_before=now + pause, refused_for=spent + pause)
