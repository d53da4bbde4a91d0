"""The handover on real kubelets, by the containers' own clocks."""

import json
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.results import Row, median, spread
from jobgate.resources.base import Json
from sandbox.cluster import Cluster
from tests.support.kube import Kube, Namespace, template

# A kubelet looks for exits once a second, so each handover includes a random wait of up to that long.
HANDOVERS = 30


def _chain(cluster: Cluster, name: str) -> Json:
    # Both nodes share the host's kernel, and so its uptime.
    note = f"cut -d' ' -f1 /proc/uptime >> /shared/{name}"
    mount = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    volume = {"name": "shared", "hostPath": {"path": str(cluster.shared_dir)}}
    pod: Json = template(
        f"{note}; sleep 1.$((RANDOM % 10)); {note}", container=mount, volumes=[volume], restartPolicy="Never"
    )
    return pod


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _milestones(ns: Namespace, name: str) -> dict[str, list[float]]:
    """When the API server showed each of the chain's pods reach each state."""
    seen: dict[str, dict[str, float]] = {"schedulable": {}, "exited": {}, "final": {}}
    version = ns.kube.call("GET", ns.path("Pod"))["metadata"]["resourceVersion"]
    with ns.kube.http.stream("GET", ns.path("Pod"), params={"watch": "1", "resourceVersion": version}) as reply:
        for line in reply.iter_lines():
            pod = json.loads(line)["object"]
            reached = {
                "schedulable": not pod["spec"].get("schedulingGates"),
                "exited": any("terminated" in each["state"] for each in pod["status"].get("containerStatuses", [])),
                "final": pod["status"]["phase"] == "Succeeded",
            }
            for state in filter(reached.get, seen) if pod["metadata"]["name"].startswith(name) else ():
                seen[state].setdefault(pod["metadata"]["uid"], _uptime())
            if len(seen["final"]) > HANDOVERS:
                break
    return {state: list(times.values()) for state, times in seen.items()}


def _gaps(cluster: Cluster, ns: Namespace, name: str, begin: Callable[[Json], object]) -> list[float]:
    file = cluster.shared_dir / f"{ns.name}-{name}"
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_milestones, ns, name)
        begin(_chain(cluster, file.name))
        shown = watching.result()
    noted = list(map(float, file.read_text().split()))
    exits = noted[1:-1:2]
    steps = {
        "shown as exited": shown["exited"][:-1],
        "final phase": shown["final"][:-1],
        "next pod schedulable": shown["schedulable"][1:],
        "started": noted[2::2],
    }
    legs = (f"{step} {median(_between(exits, times)) * 1000:.0f}" for step, times in steps.items())
    print(f"Median ms from the exit to each step, {name}: {', '.join(legs)}", file=sys.stderr, flush=True)
    return _between(exits, steps["started"])


def _between(starts: list[float], ends: list[float]) -> list[float]:
    return [end - start for start, end in zip(starts, ends, strict=True)]


def kubelets(cluster: Cluster) -> Iterator[Row]:
    ns = Namespace(Kube(cluster), f"bench-{secrets.token_hex(4)}")

    def job(pod: Json) -> None:
        ns.create("Job", "job", {"template": pod, "parallelism": 1, "completions": HANDOVERS + 1})

    def runs(pod: Json) -> None:
        ns.job("runs", template=pod, whenBusy="Queue")
        for number in range(HANDOVERS + 1):
            ns.run(f"runs-{number}")

    theirs, ours = _gaps(cluster, ns, "job", job), _gaps(cluster, ns, "runs", runs)
    ns.delete("Namespace", ns.name)
    ratio = median(theirs) / median(ours)
    yield Row(
        "Exit to next start on real kubelets, p50 / p99",
        f"{spread(ours)}; Job {spread(theirs)}: {ratio:.2f}x",
        "2x",
        ratio >= 2,
    )
