"""Jobs, pods and a chart that know nothing of jobgate, and the ways to see what jobgate does with them."""

import json
from datetime import UTC, datetime
from pathlib import Path

from jobgate.resources import names
from tests.e2e.space import NO_SCHEMAS, until

CHART = Path(__file__).with_name("vendor_chart")
GATE = {"name": "jobgate.io/hold"}


def govern(space):
    space.patch("Namespace", space.name, {"metadata": {"labels": {names.GOVERN_LABEL: "true"}}})


def conditions(status):
    """The true ones, with their reasons."""
    return {each["type"]: each.get("reason") for each in status.get("conditions", []) if each["status"] == "True"}


def wait_until_ready(space, job):
    def ready():
        status = space.status(job, "JobDefinition")
        assert "Ready" in conditions(status), f"{job} is not Ready: {status}"
        return True

    until(ready)


def install_chart(space, release, script, check=True):
    """Returns when the hook has ended. The CronJob is not due for many hours."""
    values = {
        "script": f"umask 0; {script}",
        "hostPath": str(space.kube.cluster.shared_dir),
        "schedule": f"0 {(datetime.now(UTC).hour + 12) % 24} * * *",
    }
    command = ("install", release, CHART, "-n", space.name, "--values=-", "--timeout=4m")
    return space.kube.cluster.helm(*command, NO_SCHEMAS, stdin=json.dumps(values), check=check)


def create_job(space, name, app, template, **spec):
    space.create("Job", name, {"template": {"metadata": {"labels": {"app": app}}, **_batch(space, template)}, **spec})


def create_pod(space, name, app, template):
    return space.create("Pod", name, _batch(space, template)["spec"], labels={"app": app})


def _batch(space, template):
    return {"spec": {"restartPolicy": "Never"} | space.with_shared_folder(template)["spec"]}


def pods_of(space, job):
    return space.list("Pod", labelSelector=f"batch.kubernetes.io/job-name={job}")


def is_gated(pod):
    return GATE in pod["spec"].get("schedulingGates", [])


def run_of(space, job, workload):
    """The name of the JobRun for Job/NAME or Pod/NAME, once there is one."""

    def found():
        runs = space.list("JobRun", fieldSelector=f"spec.job={job}")
        return [each["metadata"]["name"] for each in runs if each.get("status", {}).get("workload") == workload]

    (run,) = until(found, f"a JobRun for {workload}")
    return run


def ending(space, job):
    """How a batch/v1 Job ends: Complete, or the reason of its failure."""

    def ended():
        found = conditions(space.status(job, "Job"))
        return "Complete" if "Complete" in found else found.get("Failed")

    return until(ended, f"Job {job} to end")
