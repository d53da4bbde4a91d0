"""The Client. Each file of this folder that is named below adds the methods for one subject.

base.py      the connections, the namespace and the user
objects.py   jobs, constraints, policies and workers: register, apply, list, and disable or release a worker
requests.py  reading and writing a run's JobRun or JobHold
own_holds.py refusing a wait that the caller's own hold would block for ever
queries.py   a run's status, waiting for a run, records, holds, and why a run waits
runs.py      requesting, aborting and releasing runs
many_runs.py one run for each value of a parameter; selecting, awaiting, aborting and rerunning by labels
chains.py    waiting for the runs or slices that follow a run
holds.py     taking a hold on a constraint. held.py keeps it while the caller works
logs.py      a run's log
policies.py  pausing jobs and excluding nodes
triggers.py  topics and messages; coverage, backfills and the cursor
cronjobs.py  taking over from a CronJob
activity.py, graph.py, doctor.py, audit.py and cleanup.py have the method of the same name.

The other subjects build on the first five. Only triggers.py and many_runs.py also need runs.py,
and chains.py needs triggers.py and graph.py.
"""

from jobgate.client.audit import AuditMethods
from jobgate.client.chains import ChainMethods
from jobgate.client.cleanup import CleanupMethods
from jobgate.client.cronjobs import CronJobMethods
from jobgate.client.doctor import DoctorMethods
from jobgate.client.holds import HoldMethods
from jobgate.client.logs import LogMethods
from jobgate.client.many_runs import ManyRunMethods
from jobgate.client.policies import PolicyMethods


class Client(
    ChainMethods,
    ManyRunMethods,
    HoldMethods,
    LogMethods,
    PolicyMethods,
    CronJobMethods,
    DoctorMethods,
    AuditMethods,
    CleanupMethods,
):
    """Runs, controls and queries the jobs of a namespace. It connects on first use, and threads may share it."""
