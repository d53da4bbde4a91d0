"""The log of a running pod, for the hosted console, which has no rights on pods."""

from jobgate.core.logs.text import LIVE_LINES
from jobgate.core.model.objects import Meta
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.cluster import KubeCluster
from jobgate.protocol.runs import LiveLogs
from jobgate.resources import kinds
from jobgate.server.routing import ApiError, Call, Routes
from jobgate.server.runs import RUN, find_run

routes = Routes()

_MAX_BYTES = 1024 * 1024


@routes.add("GET", f"{RUN}/logs/live", right=("get", "records"))
async def get_live_logs(call: Call) -> LiveLogs:
    """Returns the end of each step's log in the latest attempt's pod. The caller also needs `get` on `pods/log`."""
    run, cluster = await find_run(call), KubeCluster(call.backend.api)
    if not run.attempts or not (attempt := run.attempts[-1]).pod:
        return LiveLogs(steps={})
    if not await call.backend.auth.allows_pod_log(call.caller, run.namespace, attempt.pod):
        raise ApiError(403, f"{call.caller.name} may not get pods/log in namespace {run.namespace}")
    pod, steps = await cluster.get(kinds.POD, run.namespace, attempt.pod), {}
    # Another pod may have the same name by now.
    if pod is None or pod["metadata"]["uid"] != attempt.pod_uid:
        return LiveLogs(steps={})
    for step, container in attempt.steps.items():
        try:
            # One extra line shows whether the log is longer than this tail.
            if (log := await cluster.read_log(Meta.read(pod), container, _MAX_BYTES, LIVE_LINES + 1)) is not None:
                steps[step] = log.decode(errors="replace")
        except (Refused, Unavailable) as error:
            # 400 means that the container has not started, and 404 that it is gone.
            if not isinstance(error, Refused) or error.status not in (400, 404):
                # The caller would repeat the request after a 503, and its page would wait for a silent node each time.
                raise ApiError(502, str(error)) from None
    return LiveLogs(steps=steps)
