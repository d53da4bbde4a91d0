"""The Client, put together from one class per topic."""

from jobgate.client.audit import Audit
from jobgate.client.cleanup import Cleanup
from jobgate.client.cronjobs import CronJobs
from jobgate.client.doctor import Doctor
from jobgate.client.logs import Logs
from jobgate.client.policies import Switches
from jobgate.client.slices import Slicing
from jobgate.client.topics import Publishing
from jobgate.client.workers import Workers


class Client(Publishing, Logs, Switches, Slicing, CronJobs, Doctor, Audit, Cleanup, Workers):
    """Runs, controls and queries the jobs of a namespace. It connects on first use, and threads may share it."""
