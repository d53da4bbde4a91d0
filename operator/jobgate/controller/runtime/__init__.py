"""What the reconcilers are built on: caches, work queues and limits on calls."""

from jobgate.controller.runtime.clock import Clock as Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache as ClusterCache
from jobgate.controller.runtime.cursors import CursorCache as CursorCache, slice_progress as slice_progress
from jobgate.controller.runtime.failures import Conflict as Conflict, unless_exists as unless_exists
from jobgate.controller.runtime.informer import Informer as Informer
from jobgate.controller.runtime.listener import ReportListener as ReportListener
from jobgate.controller.runtime.records import RecordCache as RecordCache, new_version as new_version
from jobgate.controller.runtime.throttle import WriteThrottle as WriteThrottle
from jobgate.controller.runtime.workqueue import (
    Queues as Queues,
    WorkQueue as WorkQueue,
    retrying as retrying,
    together as together,
)
