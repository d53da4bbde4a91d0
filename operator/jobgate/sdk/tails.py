"""The end of a pod's log, at a cost that does not grow with the log."""

import json
from contextlib import suppress

from jobgate.resources import kinds, names
from jobgate.sdk.errors import InvalidRequest, NotFound
from jobgate.sdk.records import RunRef
from jobgate.sdk.views import RunView
from jobgate.sdk.watching import Watching

_MOST_BYTES = 1024 * 1024


class Tails(Watching):
    def log_tails(self, run: RunRef, lines: int = 200) -> dict[str, str]:
        """The last lines of each step that the latest attempt's pod has begun. Empty if there is no pod."""
        view = run if isinstance(run, RunView) else self.status(run)
        pod = self._cluster.get(kinds.POD, view.namespace, view.pod) if view.pod else None
        if pod is None:
            return {}
        steps = json.loads(pod["metadata"]["annotations"][names.LAUNCH_ANNOTATION])["attempt"]["steps"]
        tails = {}
        for step, container in steps.items():
            query = {"container": container, "tailLines": lines, "limitBytes": _MOST_BYTES}
            # The kubelet answers 400 for a container that is still waiting to start.
            with suppress(InvalidRequest, NotFound):
                tails[step] = "".join(self._cluster.lines(f"{kinds.POD.path(view.namespace, view.pod)}/log", query))
        return tails
