"""A control plane with jobgate and the built-in controllers, and a stand-in kubelet that times what it sees."""

import asyncio
import json
import os
import secrets
import ssl
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
from pymongo import MongoClient

from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from sandbox import programs
from sandbox.control_plane import ControlPlane
from tests.support.kube import KINDS, Kube, Namespace, template
from tests.support.kubelet import exited
from tests.support.operator import Operator

POD = template(restartPolicy="Never")


async def each(items: Iterable[Any], call: Callable[[Any], Awaitable[object]], at_once: int = 8) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await call(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


class Rig:
    def __init__(self, cluster: ControlPlane, folder: Path) -> None:
        self.cluster, self.kube = cluster, Kube(cluster)
        self.mongo: MongoClient[Json] = MongoClient(cluster.mongodb_uri, tz_aware=True)
        self.database = self.mongo[f"bench-{secrets.token_hex(4)}"]
        self.operator = Operator(self.kube, folder, self.database.name)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.ca_file))
        headers = {"Authorization": f"Bearer {cluster.token}"}
        self.http = aiohttp.ClientSession(
            cluster.server, connector=connector, headers=headers, timeout=aiohttp.ClientTimeout(), read_bufsize=2**20
        )

    async def close(self) -> None:
        self.operator.stop()
        self.cluster.processes.stop("controllers")
        self.mongo.drop_database(self.database)
        await self.http.close()

    async def _start_controller_manager(self, namespace: str, qps: int | None) -> None:
        """The real Job and CronJob controllers. They also run while jobgate is measured, as on a real cluster."""
        limits = [f"--kube-api-qps={qps}", f"--kube-api-burst={qps}"] if qps else []
        flags = [
            f"--kubeconfig={self.cluster.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=job,cronjob",
        ]
        self.cluster.processes.start("controllers", [programs.path("kube-controller-manager"), *flags, *limits])
        # Its start takes processor time, so it must be over before anything is timed.
        await self.create(namespace, "Job", "first", {"template": POD, "suspend": True})
        await self.until(namespace, "Job", 1, lambda raw: raw.get("status"))
        await self._delete_all(namespace, "Job")

    async def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Json:
        data = None if body is None else json.dumps(body)
        async with self.http.request(method, path, data=data, headers={"Content-Type": content_type}) as reply:
            result: Json = await reply.json()
            if reply.status >= 300:
                raise RuntimeError(f"{method} {path}: {result.get('message')}")
            return result

    async def create(self, namespace: str, kind: str, name: str, spec: Json) -> None:
        body = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        await self.call("POST", KINDS[kind].path(namespace), body)

    async def watch(self, namespace: str, kind: str) -> AsyncIterator[Json]:
        """Every object, as it is and as it changes. A burst can drop the watch, so it resumes."""
        listing = await self.call("GET", f"{KINDS[kind].path(namespace)}?resourceVersion=0")
        version = listing["metadata"]["resourceVersion"]
        for raw in listing["items"]:
            yield raw
        while True:
            async with self.http.get(
                KINDS[kind].path(namespace), params={"watch": "1", "resourceVersion": version}
            ) as reply:
                async for line in reply.content:
                    event = json.loads(line)
                    version = event["object"]["metadata"].get("resourceVersion", "0")
                    if event["type"] in ("ADDED", "MODIFIED"):
                        yield event["object"]

    async def until(self, namespace: str, kind: str, count: int, test: Callable[[Json], object]) -> None:
        passed: set[str] = set()
        async with asyncio.timeout(1800):
            async for raw in self.watch(namespace, kind):
                passed |= {raw["metadata"]["uid"]} if test(raw) else set()
                if len(passed) >= count:
                    return

    async def until_recorded(self, match: Json, count: int) -> None:
        async with asyncio.timeout(900):
            while self.database.runs.count_documents(match) < count:  # noqa: ASYNC110
                await asyncio.sleep(2)

    async def schedulable(self, namespace: str) -> AsyncIterator[Json]:
        seen = set()
        async for pod in self.watch(namespace, "Pod"):
            if not pod["spec"].get("schedulingGates") and pod["metadata"]["uid"] not in seen:
                seen.add(pod["metadata"]["uid"])
                yield pod

    async def finish(self, pod: Json) -> float:
        """Returns when the status was sent."""
        status = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "image": "x", "state": exited(0)}]}
        path, sent = (
            f"{kinds.POD.path(pod['metadata']['namespace'], pod['metadata']['name'])}/status",
            time.perf_counter(),
        )
        await self.call("PATCH", path, {"status": status}, "application/merge-patch+json")
        return sent

    def cpu_seconds(self) -> Counter[str]:
        """Used so far, by program."""
        pids = {name: self.cluster.processes.pid(name) for name in ("kube-apiserver", "etcd", "mongod", "controllers")}
        pids |= {"operator": self.operator.process.pid} if self.operator.process else {}
        used: Counter[str] = Counter()
        for name, pid in pids.items():
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            used[name] += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return used

    @contextmanager
    def profile(self, what: str) -> Iterator[None]:
        """Notes where the processor time went."""
        before = self.cpu_seconds()
        yield
        shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in (self.cpu_seconds() - before).most_common())
        print(f"CPU seconds, {what}: {shares}", file=sys.stderr, flush=True)

    async def writes(self) -> Counter[str]:
        """The API server's own count of writes, by verb and resource."""
        counts: Counter[str] = Counter()
        async with self.http.get("/metrics") as reply:
            text = await reply.text()
        for line in text.splitlines():
            if line.startswith("apiserver_request_total{"):
                labels = dict(pair.replace('"', "").split("=") for pair in line[24 : line.index("}")].split(","))
                if labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE") and not labels["dry_run"]:
                    counts[f"{labels['verb']} {labels['resource']}/{labels['subresource']}".rstrip("/")] += int(
                        float(line.split()[-1])
                    )
        return counts

    async def fresh_namespace(self, qps: int | None = None) -> str:
        """Stops the operator and empties the last one, with the store, so that no measure pays for an earlier one.

        `qps` replaces the controller manager's default rate limit.
        """
        self.operator.stop()
        self.cluster.processes.stop("controllers")
        self.mongo.drop_database(self.database)
        for raw in (await self.call("GET", KINDS["Namespace"].path(None)))["items"]:
            if raw["metadata"]["name"].startswith("bench-"):
                for kind in ("CronJob", "Job", "JobRun", "JobDefinition", "JobConstraint", "JobWorker", "Pod"):
                    await self._delete_all(raw["metadata"]["name"], kind)
        namespace = Namespace(self.kube, f"bench-{secrets.token_hex(4)}").name
        await self._start_controller_manager(namespace, qps)
        return namespace

    async def _delete_all(self, namespace: str, kind: str) -> None:
        def let_go(raw: Json) -> Awaitable[Json]:
            path = KINDS[kind].path(namespace, raw["metadata"]["name"])
            return self.call("PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json")

        while found := (await self.call("GET", f"{KINDS[kind].path(namespace)}?limit=500"))["items"]:
            await each([raw for raw in found if raw["metadata"].get("finalizers")], let_go)
            await self.call("DELETE", f"{KINDS[kind].path(namespace)}?limit=500", {"propagationPolicy": "Background"})


def job_of(pod: Json) -> str | None:
    job: str | None = pod["metadata"]["labels"].get(names.JOB_LABEL)
    return job
