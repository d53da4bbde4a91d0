"""Prints the tables in docs/performance.md and docs/comparison.md. Name measures to run only those."""

import asyncio
import compileall
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import jobgate
from benchmarks import definitions, dependencies, existing, keys, kubelets, neighbours, pods, scale, workers
from benchmarks.results import Row, median
from benchmarks.rig import Rig
from sandbox import programs
from sandbox.cluster import Cluster
from sandbox.control_plane import ControlPlane
from tests.support.installation import install_without_pods
from tests.support.operator import JOBGATE

ON_CONTROL_PLANE = [
    pods.handover,
    keys.keys,
    dependencies.children,
    pods.burst,
    workers.workers,
    dependencies.rollup,
    pods.schedules,
    neighbours.floods,
    neighbours.constraints,
    scale.queues,
    scale.holders,
    scale.records,
    definitions.definitions,
]
ON_KUBELETS = [kubelets.kubelets, existing.existing]
BESIDE_PEERS = ["peer_tasks", "peer_handover", "peer_keys", "peer_freeze"]


def startup() -> Iterator[Row]:
    commands = {
        "`jobgate --help`": [str(JOBGATE), "--help"],
        "Importing the SDK": [sys.executable, "-c", "from jobgate import Job, Scheduler"],
    }
    compileall.compile_dir(Path(jobgate.__file__).parent, quiet=1)  # As any installation has it.
    for name, command in commands.items():
        times = []
        for _ in range(9):
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - start)
        yield Row(name, f"{median(times):.2f} s", "0.3 s", median(times) < 0.3)


@asynccontextmanager
async def new_rig() -> AsyncIterator[Rig]:
    programs.fetch("kube-controller-manager")
    with ControlPlane.for_tests() as cluster, tempfile.TemporaryDirectory() as folder:
        install_without_pods(cluster)
        rig = Rig(cluster, Path(folder))
        try:
            yield rig
        finally:
            await rig.close()


async def on_control_plane(wanted: list[str]) -> None:
    if not (measures := [each for each in ON_CONTROL_PLANE if each.__name__ in wanted]):
        return
    async with new_rig() as rig:
        for measure in measures:
            async for row in measure(rig):
                print(row, flush=True)


async def beside_peers(wanted: list[str]) -> None:
    if not (names := [name for name in BESIDE_PEERS if name in wanted]):
        return
    # Imported only here, so that the other measures do not need locks/peers.txt.
    from benchmarks.peers import freeze, speed, stage

    measures = (speed.peer_tasks, speed.peer_handover, speed.peer_keys, freeze.peer_freeze)
    async with new_rig() as rig:
        with stage.beside(rig) as shared:
            print(f"\n{await shared.describe()}", flush=True)
            for measure in measures:
                if measure.__name__ in names:
                    print(f"\n{await measure(shared)}", flush=True)


def on_kubelets(wanted: list[str]) -> None:
    if not (measures := [each for each in ON_KUBELETS if each.__name__ in wanted]):
        return
    with Cluster.for_tests() as cluster:
        cluster.deploy()
        for measure in measures:
            for row in measure(cluster):
                print(row, flush=True)


def main() -> None:
    known = [each.__name__ for each in (startup, *ON_CONTROL_PLANE, *ON_KUBELETS)] + BESIDE_PEERS
    wanted = sys.argv[1:] or known
    if unknown := set(wanted) - set(known):
        sys.exit(f"unknown measure {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    emulated = [name for name in ("kube-apiserver", "mongod") if programs.package(name).emulated]
    machine = f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    etcd = subprocess.check_output([programs.path("etcd"), "--version"], text=True).split("Version: ")[1].split()[0]
    print(f"{machine}; etcd {etcd}; emulated: {', '.join(emulated) or 'nothing'}\n")
    if set(wanted) - set(BESIDE_PEERS):
        print("| Measure | Seen | Target | |\n|---|---|---|---|")
    for row in startup() if "startup" in wanted else ():
        print(row, flush=True)
    asyncio.run(on_control_plane(wanted))
    on_kubelets(wanted)
    asyncio.run(beside_peers(wanted))


main()
