"""A steady supply of existing work: a CronJob's Jobs that retry, indexed Jobs and bare pods."""

import itertools
from collections import Counter

from jobgate.resources import names
from tests.chaos.journal import EXISTING_JOBS, existing_script

_JOB_NAME = "batch.kubernetes.io/job-name"
_JOB_SPECS = {
    "nightly": {"backoffLimit": 1, "ttlSecondsAfterFinished": 0},
    "spread": {"backoffLimit": 1, "ttlSecondsAfterFinished": 10, "completionMode": "Indexed", "completions": 3},
}


def selection(job):
    return {"cronJob": job} if job == "nightly" else {"selector": {"matchLabels": {"app": job}}}


def workload_of(pod):
    """The name of its Job, or its own. None for one of jobgate's pods."""
    labels = pod["metadata"]["labels"]
    return labels.get(_JOB_NAME, pod["metadata"]["name"]) if labels.get("app") in EXISTING_JOBS else None


def _has_ended(job):
    conditions = job.get("status", {}).get("conditions", [])
    return any(each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions)


class Workloads:
    def __init__(self, ns, template, accounts, restarts):
        """With `restarts`, a bare pod's container fails once, and its kubelet starts it again."""
        self._ns, self._template, self._accounts, self._restarts = ns, template, accounts, restarts
        self._numbers = itertools.count()
        spec = {"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": self._job_spec("nightly")}}
        uid = ns.create("CronJob", "nightly", spec)["metadata"]["uid"]
        self._owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": uid, "controller": True}

    def unfinished(self):
        jobs = [each for each in self._ns.list("Job") if not _has_ended(each)]
        return [each["metadata"]["name"] for each in jobs + self._bare_pods("Pending", "Running")]

    def keep_creating(self, at_once):
        for pod in self._bare_pods("Succeeded", "Failed"):
            self._ns.delete("Pod", pod["metadata"]["name"])
        counts = Counter(name.partition("-")[0] for name in self.unfinished())
        for job in EXISTING_JOBS:
            if counts[job] < at_once:
                self._create(job, f"{job}-{next(self._numbers)}")

    def note_deletion(self, pod):
        """An operator may never see a waiting pod that is deleted."""
        if pod["spec"].get("schedulingGates") and (workload := workload_of(pod)):
            self._accounts.withdrawn.add(workload)

    def _bare_pods(self, *phases):
        return [each for each in self._ns.list("Pod", labelSelector="app=task") if each["status"]["phase"] in phases]

    def _create(self, job, name):
        if job in _JOB_SPECS:
            self._ns.create("Job", name, self._job_spec(job), ownerReferences=[self._owner] * (job == "nightly"))
        else:
            pod = self._pod(job)
            self._ns.create("Pod", name, pod["spec"], **pod["metadata"])
        self._accounts.asked.add(name)

    def _job_spec(self, job):
        return {"template": self._pod(job), "parallelism": EXISTING_JOBS[job], **_JOB_SPECS[job]}

    def _pod(self, job):
        """It has the label and the gate by hand, since the API server cannot reach these operators' webhook."""
        fields = {"POD": "metadata.name", "OWNER": f"metadata.labels['{_JOB_NAME}']"}
        restarts = self._restarts and job == "task"
        fields |= {"INSTANCE": "metadata.uid"} if restarts else {}
        spec = self._template(existing_script(job, retries=job == "nightly" or restarts), **fields)["spec"]
        spec["restartPolicy"] = "OnFailure" if restarts else "Never"
        return {
            "metadata": {"labels": {"app": job, names.ROLE_LABEL: names.EXISTING_ROLE}},
            "spec": spec | {"schedulingGates": [{"name": names.SCHEDULING_GATE}]},
        }
