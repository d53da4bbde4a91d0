"""`make demo`: install jobgate in the sandbox, watch the quickstart's runs take turns, and run a chain of jobs."""

import json
import sys
import time
from pathlib import Path

from sandbox.cluster import Cluster, obstacle
from sandbox.host import CHECKOUT, SandboxError, run, wait_until

_EXAMPLE = "examples/quickstart.yaml"
_CHAIN = "examples/chain.yaml"
_FINAL = {"Succeeded", "Failed", "TimedOut", "Aborted", "Skipped", "Rejected"}
_OWN_CLUSTER = f"""
The same steps on a cluster of your own, here one made by kind:

  kind create cluster
  docker build -t jobgate:0.1.0 .
  kind load docker-image jobgate:0.1.0
  helm install jobgate charts/jobgate -n jobgate-system --create-namespace --wait
  kubectl apply -f {_EXAMPLE}
  kubectl get jobruns --watch"""


def main() -> None:
    if reason := obstacle():
        raise SandboxError(f"cannot run the demo here: {reason}.\n{_OWN_CLUSTER}")
    found = Cluster.find()
    with found if found and found.running else Cluster() as cluster:
        cluster.deploy()
        if cluster.attached:  # A finished JobRun never runs again.
            cluster.kubectl("delete", "--ignore-not-found", "-f", CHECKOUT / _EXAMPLE)
        print(f"\n$ kubectl apply -f {_EXAMPLE}\n{cluster.kubectl('apply', '-f', CHECKOUT / _EXAMPLE).stdout}")
        _watch(cluster)
        print(f"$ kubectl get jobdefinitions\n{cluster.kubectl('get', 'jobdefinitions').stdout}")
        _run_chain(cluster)
    print('To try things yourself: hack/sandbox.sh up && hack/sandbox.sh deploy && eval "$(hack/sandbox.sh env)"')


def _run_chain(cluster: Cluster) -> None:
    # The nodes cannot pull an image, but jobgate's own has Python.
    manifests = (CHECKOUT / _CHAIN).read_text().replace("python:3.12-slim", "jobgate:dev")
    print(f"$ kubectl apply -f {_CHAIN}\n{cluster.kubectl('apply', '-f', '-', stdin=manifests).stdout}")
    jobgate = Path(sys.executable).with_name("jobgate")
    for line in ("run export --wait --downstream --timeout 5m", "graph"):
        print(f"$ jobgate {line}", flush=True)
        result = run(jobgate, "--kubeconfig", cluster.kubeconfig, *line.split(), check=False)
        print(result.stderr + result.stdout)
        if result.returncode:
            raise SandboxError(f"the command exited with {result.returncode}\n{cluster.diagnosis()}")
    if cluster.attached:  # Its schedule would add runs to the next demo.
        cluster.kubectl("delete", "-f", "-", stdin=manifests)


def _watch(cluster: Cluster) -> None:
    """Show the table each time a phase changes, until all are final."""
    began = time.monotonic()
    shown: list[str] = []

    def finished() -> bool:
        listing = json.loads(cluster.get("/apis/jobgate.io/v1alpha1/namespaces/default/jobruns") or '{"items": []}')
        phases = [each.get("status", {}).get("phase", "") for each in listing["items"]]
        if phases != shown:
            shown[:] = phases
            table = cluster.kubectl("get", "jobruns").stdout
            print(f"$ kubectl get jobruns  # after {time.monotonic() - began:.0f}s\n{table}", flush=True)
        return bool(phases) and set(phases) <= _FINAL

    try:
        wait_until(finished, "the runs to finish", timeout=300, interval=1)
    except SandboxError as error:
        raise SandboxError(f"{error}\n{cluster.diagnosis()}") from None
    if {"Failed", "TimedOut"} & set(shown):
        raise SandboxError(f"a run failed\n{cluster.diagnosis()}")
