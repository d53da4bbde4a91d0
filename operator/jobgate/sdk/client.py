"""The Client, put together from one class per topic."""

from jobgate.sdk.logs import Logs
from jobgate.sdk.runs import Runs
from jobgate.sdk.switches import Switches


class Client(Runs, Logs, Switches):
    """Runs, controls and queries the jobs of a namespace. It connects on first use, and threads may share it."""
