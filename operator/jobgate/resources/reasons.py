"""The `reason` of a status. Users match on these words, so they must never change."""

from enum import StrEnum
from typing import NewType

KubeletReason = NewType("KubeletReason", str)
"""A reason that jobgate copies from a pod's status, such as OOMKilled."""


class Reason(StrEnum):
    # A run waits. core/scheduling/why_waiting.py has the order of the scheduler's checks.
    UNSEEN = "Unseen"
    ADMITTED = "Admitted"
    JOB_NOT_FOUND = "JobNotFound"
    INVALID_DEFINITION = "InvalidDefinition"
    SUSPENDED = "Suspended"
    QUIET_HOURS = "QuietHours"
    RETRY_DELAY = "RetryDelay"
    DELAYED = "Delayed"
    NO_FREE_SLOT = "NoFreeSlot"
    CONSTRAINT = "Constraint"
    HELD_AFTER_FAILURE = "HeldAfterFailure"
    CONSTRAINT_NOT_FOUND = "ConstraintNotFound"
    NO_WORKER = "NoWorker"
    WORKERS_BUSY = "WorkersBusy"
    RECOVERING = "Recovering"
    NO_EVIDENCE = "NoEvidence"
    LEDGER_FULL = "LedgerFull"
    OTHER_NAMESPACE = "OtherNamespace"
    WORKLOAD_SUSPENDED = "WorkloadSuspended"
    NO_POD = "NoPod"
    WAITING_FOR_PARENT = "WaitingForParent"
    WAITING_FOR_CHILD = "WaitingForChild"
    # A launch did not start any work, and will be tried again.
    GRANT_LAPSED = "GrantLapsed"
    JOB_RUN_REFUSED = "JobRunRefused"
    POD_REFUSED = "PodRefused"
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_REMOVED = "PodRemoved"
    CLAIM_LOST = "ClaimLost"
    ADAPTER_LOST = "AdapterLost"
    # A run is starting or running.
    LAUNCHED = "Launched"
    SCHEDULING_GATED = "SchedulingGated"
    UNSCHEDULABLE = "Unschedulable"
    POD_NOT_STARTING = "PodNotStarting"
    SIDECAR_NOT_READY = "SidecarNotReady"
    RUNNING = "Running"
    AWAITING_RESULT = "AwaitingResult"
    HELD = "Held"
    # A request is rejected.
    ALREADY_QUEUED = "AlreadyQueued"
    QUEUE_FULL = "QueueFull"
    INVALID_REQUEST = "InvalidRequest"
    INVALID_PARAMETERS = "InvalidParameters"
    RUN_NOT_FOUND = "RunNotFound"
    SELECTED_TWICE = "SelectedTwice"
    # A run has succeeded, or is skipped.
    COMPLETED = "Completed"
    REPAIRED = "Repaired"
    PRECONDITION_NOT_MET = "PreconditionNotMet"
    TICKS_SKIPPED = "TicksSkipped"
    STARTING_DEADLINE = "StartingDeadline"
    PARENT_FAILED = "ParentFailed"
    PARENT_SKIPPED = "ParentSkipped"
    RESTORED = "Restored"
    # An attempt has failed or timed out.
    ERROR = "Error"
    INVALID_POD = "InvalidPod"
    POD_FAILED = "PodFailed"
    POD_DELETED = "PodDeleted"
    EVICTED = "Evicted"
    PROBE_FAILED = "ProbeFailed"
    NODE_LOST = "NodeLost"
    WORKER_DIED = "WorkerDied"
    WORKER_SILENT = "WorkerSilent"
    START_BY_PASSED = "StartByPassed"
    QUEUE_TIMEOUT = "QueueTimeout"
    START_TIMEOUT = "StartTimeout"
    EXECUTION_TIMEOUT = "ExecutionTimeout"
    IDLE_TIMEOUT = "IdleTimeout"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    # A run is aborted.
    ABORT_REQUESTED = "AbortRequested"
    DELETED = "Deleted"
    JOB_DELETED = "JobDeleted"
    SUPERSEDED = "Superseded"
    REPLACED = "Replaced"
    ABANDONED = "Abandoned"
    RELEASED = "Released"
    # jobgate has a problem with its own data.
    STORE_UNAVAILABLE = "StoreUnavailable"
    STUCK = "Stuck"
    RECORD_LOST = "RecordLost"
    RECORD_DAMAGED = "RecordDamaged"
    CURSOR_DAMAGED = "CursorDamaged"
    MESSAGE_DAMAGED = "MessageDamaged"
    NOT_STORABLE = "NotStorable"
    # The Ready condition of a job, a constraint or a policy.
    VALID = "Valid"
    INVALID_SPEC = "InvalidSpec"
    INVALID_TEMPLATE = "InvalidTemplate"
    NOT_ENFORCED = "NotEnforced"
    # On a pod that `jobgate cleanup` has failed.
    UNINSTALLED = "Uninstalled"


AnyReason = Reason | KubeletReason
