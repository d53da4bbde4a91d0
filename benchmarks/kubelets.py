"""The handover on real kubelets, by the containers' own clocks."""

import secrets
from collections.abc import Iterator
from itertools import pairwise

from benchmarks.results import Row, median, spread
from jobgate.resources.base import Json
from sandbox.cluster import Cluster
from tests.support.kube import Kube, Namespace, eventually, template

HANDOVERS = 15


def _chain(cluster: Cluster, name: str) -> Json:
    # Both nodes share the host's kernel, and so its uptime.
    note = f"cut -d' ' -f1 /proc/uptime >> /shared/{name}"
    mount = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    volume = {"name": "shared", "hostPath": {"path": str(cluster.shared_dir)}}
    pod: Json = template(
        f"{note}; sleep 1.$((RANDOM % 10)); {note}", container=mount, volumes=[volume], restartPolicy="Never"
    )
    return pod


def _gaps(cluster: Cluster, name: str) -> list[float]:
    file = cluster.shared_dir / name
    eventually(lambda: file.exists() and len(file.read_text().split()) == 2 * (HANDOVERS + 1), name, timeout=600)
    times = list(map(float, file.read_text().split()))
    return [start - end for end, start in list(pairwise(times))[1::2]]


def kubelets() -> Iterator[Row]:
    with Cluster.for_tests() as cluster:
        cluster.deploy()
        ns = Namespace(Kube(cluster), f"bench-{secrets.token_hex(4)}")
        ns.create(
            "Job",
            "theirs",
            {"template": _chain(cluster, f"{ns.name}-job"), "parallelism": 1, "completions": HANDOVERS + 1},
        )
        theirs = _gaps(cluster, f"{ns.name}-job")
        ns.job("ours", template=_chain(cluster, ns.name), whenBusy="Queue")
        for number in range(HANDOVERS + 1):
            ns.run(f"ours-{number}")
        ours = _gaps(cluster, ns.name)
        ns.delete("Namespace", ns.name)
    ratio = median(theirs) / median(ours)
    yield Row(
        "Exit to next start on real kubelets, p50 / p99",
        f"{spread(ours)}; Job {spread(theirs)}: {ratio:.2f}x",
        "1.5x",
        ratio >= 1.5,
    )
