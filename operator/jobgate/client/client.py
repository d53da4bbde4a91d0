"""The Client, put together from one class per topic."""

from jobgate.client.audit import AuditMethods
from jobgate.client.cleanup import CleanupMethods
from jobgate.client.cronjobs import CronJobMethods
from jobgate.client.doctor import DoctorMethods
from jobgate.client.logs import LogMethods
from jobgate.client.policies import PolicyMethods
from jobgate.client.triggers import TriggerMethods


class Client(
    TriggerMethods,
    LogMethods,
    PolicyMethods,
    CronJobMethods,
    DoctorMethods,
    AuditMethods,
    CleanupMethods,
):
    """Runs, controls and queries the jobs of a namespace. It connects on first use, and threads may share it."""
