"""What the reconcilers are built on: caches, work queues and limits on calls."""

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.cursors import CursorCache
from jobgate.controller.runtime.failures import Conflict, unless_exists
from jobgate.controller.runtime.informer import Informer
from jobgate.controller.runtime.listener import ReportListener
from jobgate.controller.runtime.records import RecordCache, new_version
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.controller.runtime.workqueue import Queues, WorkQueue, retrying, together

__all__ = [
    "Clock",
    "ClusterCache",
    "Conflict",
    "CursorCache",
    "Informer",
    "Queues",
    "RecordCache",
    "ReportListener",
    "WorkQueue",
    "WriteThrottle",
    "new_version",
    "retrying",
    "together",
    "unless_exists",
]
