"""Uses a pod's log to tell whether its work is idle."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from jobgate.core.model.pods import Container, Pod
from jobgate.core.model.records import Run
from jobgate.core.run.deadlines import idle_since

# As often as a kubelet looks for logs to rotate.
_FIRST_LINE_INTERVAL = timedelta(seconds=10)


def _work(run: Run, pod: Pod) -> list[Container]:
    """Leaves out sidecars, since their logs do not show that the work is active."""
    return [each for each in pod.containers.values() if each.init or each.name in run.attempts[-1].steps.values()]


def logs_to_read(run: Run, pod: Pod) -> list[str]:
    return [each.name for each in _work(run, pod) if each.running]


def _read_interval(run: Run, pod: Pod) -> timedelta | None:
    """How long the run may be silent before its log is read. None if the log is never read."""
    attempt, idle = run.current, run.spec.timeouts.idle
    if not idle or not attempt or not attempt.started_at or attempt.stop:
        return None
    # A rotation can be detected only in a log that is known to have had lines.
    unseen = any(name != attempt.log_with_lines for name in logs_to_read(run, pod))
    return min(idle / 4, _FIRST_LINE_INTERVAL) if unseen else idle


def is_read_due(run: Run, pod: Pod, listening_since: datetime | None, now: datetime) -> bool:
    interval = _read_interval(run, pod)
    return interval is not None and idle_since(run, listening_since) + interval <= now


def next_read(run: Run, pod: Pod, listening_since: datetime | None, now: datetime) -> datetime | None:
    if interval := _read_interval(run, pod):
        due = idle_since(run, listening_since) + interval
        return due if due > now else now + min(interval, _FIRST_LINE_INTERVAL)
    return None


def note_logs(run: Run, pod: Pod, last_lines: Mapping[str, datetime | None], now: datetime) -> Run:
    """`last_lines` has the time of each running container's last line."""
    times = [idle_since(run, None), *last_lines.values()]
    times += [time for each in _work(run, pod) for time in (each.started_at, each.finished_at)]
    with_lines = next((name for name, time in last_lines.items() if time), None)
    if with_lines is None and run.attempts[-1].log_with_lines in last_lines:
        # The log was rotated. The kubelet serves only the newest file, so the last line may be very recent.
        times.append(now)
    return run.with_attempt(logged_at=min(max(filter(None, times)), now), log_with_lines=with_lines)
