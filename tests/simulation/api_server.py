"""An API server in memory: versions, preconditions, finalizers and graceful deletion."""

import asyncio
import itertools
import json
from datetime import timedelta
from typing import NamedTuple

from jobgate.core.ports import Refused
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import ObjectKey


class Change(NamedTuple):
    key: ObjectKey
    version: int
    raw: dict
    gone: bool


def clone(raw):
    return json.loads(json.dumps(raw))


def merge(target, patch):
    for key, value in patch.items():
        if value is None or value == []:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = clone(value)


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def node_terms(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    return affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])


def _only_adds_requirements(old, new):
    return len(old) == len(new) and all(
        after.get(field, [])[: len(listed)] == listed
        for before, after in zip(old, new, strict=True)
        for field, listed in before.items()
    )


def _check_pod_update(old, new):
    gates, terms = old["spec"].get("schedulingGates", []), node_terms(old)
    if any(gate not in gates for gate in new["spec"].get("schedulingGates", [])):
        raise Refused(422, "only deletion is allowed, but found new scheduling gate")
    if node_terms(new) != terms and not gates:
        raise Refused(422, "pod updates may not change fields other than a few")
    if terms and not _only_adds_requirements(terms, node_terms(new)):
        raise Refused(422, "no additions/deletions to non-empty NodeSelectorTerms list are allowed")


def _check_finalizers(meta, finalizers):
    if "deletionTimestamp" in meta and set(finalizers) - set(meta.get("finalizers", [])):
        raise Refused(422, "no new finalizers can be added if the object is being deleted")


class ApiServer:
    """Stored objects are never changed in place, so they can be handed out without a copy."""

    def __init__(self, now):
        self.now = now
        self.objects = {}
        self.watchers = []
        self.refuse_pods = None
        self.admit_pod = lambda pod: pod
        self.logs = {}
        self._versions = itertools.count(1)
        self.version = 0
        self.definition_changes, self._definition_changed = [], asyncio.Event()
        self.cache_lag = lambda: 0
        """How many changes of definitions a listing from the cache lacks."""

    def all(self, kind):
        return list(self.objects.get(kind, {}).values())

    def find(self, kind, namespace, name, uid=None):
        raw = self.objects.get(kind, {}).get((namespace, name))
        return raw if raw and uid in (None, raw["metadata"]["uid"]) else None

    def _store(self, kind, raw):
        meta = raw["metadata"]
        self.version = next(self._versions)
        meta["resourceVersion"] = str(self.version)
        gone = "deletionTimestamp" in meta and not meta.get("finalizers") and not meta["deletionGracePeriodSeconds"]
        key = (meta.get("namespace", ""), meta["name"])
        self.objects.setdefault(kind, {})[key] = raw
        if gone:
            del self.objects[kind][key]
        if kind == kinds.JOB_DEFINITION:
            self.definition_changes.append(Change(ObjectKey.of(*key), self.version, raw, gone))
            self._definition_changed.set()
        for watcher in list(self.watchers):
            watcher(kind, raw, gone)
        return raw

    async def definition_change(self, position):
        while position >= len(self.definition_changes):
            self._definition_changed.clear()
            await self._definition_changed.wait()
        return self.definition_changes[position]

    def change(self, kind, raw, edit):
        meta = raw["metadata"]
        if current := self.find(kind, meta.get("namespace", ""), meta["name"], meta["uid"]):
            edit(changed := clone(current))
            changed["metadata"]["generation"] += changed.get("spec") != current.get("spec")
            return self._store(kind, changed) if changed != current else current
        return None

    def remove(self, kind, raw, force=False):
        def edit(found):
            meta = found["metadata"]
            running = kind == kinds.POD and found["spec"].get("nodeName") and not has_ended(found) and not force
            grace = found["spec"].get("terminationGracePeriodSeconds", 30) if running else 0
            if grace < meta.get("deletionGracePeriodSeconds", grace + 1):
                meta["deletionGracePeriodSeconds"] = grace
                meta["deletionTimestamp"] = format_time(self.now() + timedelta(seconds=grace))

        self.change(kind, raw, edit)

    def add(self, kind, body, dry_run=False):
        raw = clone(self.admit_pod(body) if kind == kinds.POD else body)
        meta = raw["metadata"]
        meta.setdefault("name", f"{meta.get('generateName')}{self.version}")
        if kind == kinds.POD and self.refuse_pods and "schedulingGates" in raw["spec"]:
            raise Refused(403, self.refuse_pods)
        if self.find(kind, meta.get("namespace", ""), meta["name"]):
            raise Refused(409, "already exists")
        meta |= {"uid": f"uid-{self.version}", "generation": 1, "creationTimestamp": format_time(self.now())}
        if kind == kinds.POD:
            raw["status"] = {"phase": "Pending"}
        return raw if dry_run else self._store(kind, raw)

    def _change(self, kind, meta, edit):
        raw = self.find(kind, meta.namespace, meta.name, meta.uid)
        return raw and self.change(kind, raw, edit)

    # The Cluster protocol.

    async def identity(self):
        return "simulated"

    async def list_all(self, kind, keep, namespace=""):
        found = [raw for raw in self.all(kind) if namespace in ("", raw["metadata"].get("namespace"))]
        return [keep(raw) for raw in found if is_watched(kind, raw)], self.version

    async def list_cached(self, kind, keep, namespace):
        assert kind == kinds.JOB_DEFINITION
        known = self.definition_changes[: max(0, len(self.definition_changes) - self.cache_lag())]
        latest = {each.key: each for each in known if namespace in ("", each.key.namespace)}
        return [keep(each.raw) for each in latest.values() if not each.gone], known[-1].version if known else 0

    async def get(self, kind, namespace, name):
        return self.find(kind, namespace, name)

    async def create(self, kind, body, *, dry_run=False):
        return self.add(kind, body, dry_run)

    async def delete(self, kind, meta, *, unchanged=False):
        raw = self.find(kind, meta.namespace, meta.name, meta.uid)
        if raw and (not unchanged or raw["metadata"]["resourceVersion"] == str(meta.version)):
            self.remove(kind, raw)

    async def mark(self, kind, meta, **metadata):
        def edit(raw):
            for field, values in metadata.items():
                raw["metadata"].setdefault(field, {}).update(values)

        return self._change(kind, meta, edit)

    def _change_if_unchanged(self, kind, meta, edit):
        raw = self.find(kind, meta.namespace, meta.name, meta.uid)
        return self.change(kind, raw, edit) if raw and raw["metadata"]["resourceVersion"] == str(meta.version) else None

    async def write_spec(self, kind, meta, spec, finalizers):
        def edit(raw):
            _check_finalizers(raw["metadata"], finalizers)
            raw["spec"], raw["metadata"]["finalizers"] = spec, finalizers

        return self._change_if_unchanged(kind, meta, edit)

    async def write_metadata(self, kind, meta, annotations, finalizers):
        def edit(raw):
            raw["metadata"].update(annotations=annotations, finalizers=finalizers)

        return self._change_if_unchanged(kind, meta, edit)

    async def write_status(self, kind, meta, status):
        return self._change_if_unchanged(kind, meta, lambda raw: raw.update(status=status))

    async def patch_if_unchanged(self, kind, meta, patch, subresource=""):
        def edit(raw):
            old, ignored = clone(raw), "spec" if subresource == "status" else "status"
            merge(raw, {part: fields for part, fields in patch.items() if part != ignored})
            _check_finalizers(old["metadata"], raw["metadata"].get("finalizers", []))
            if kind == kinds.POD:
                _check_pod_update(old, raw)

        return self._change_if_unchanged(kind, meta, edit)

    async def running_batch_pods(self, namespace):
        pods = (pod for pod in self.all(kinds.POD) if pod["metadata"]["namespace"] == namespace)
        return [pod for pod in pods if is_batch_pod(pod) and not has_ended(pod)]

    async def open_gate(self, pod):
        def edit(raw):
            gates = raw["spec"].get("schedulingGates", [])
            raw["spec"]["schedulingGates"] = [gate for gate in gates if gate["name"] != names.SCHEDULING_GATE]

        return self._change(kinds.POD, pod, edit)

    async def stop_pod(self, pod):
        return self._change(kinds.POD, pod, lambda raw: raw["spec"].update(activeDeadlineSeconds=1))

    async def remove_finalizer(self, pod):
        def edit(raw):
            raw["metadata"]["finalizers"] = [
                each for each in raw["metadata"].get("finalizers", []) if each != names.FINALIZER
            ]

        return self._change_if_unchanged(kinds.POD, pod, edit)

    async def read_log(self, pod, container, most_bytes, last_lines=None):
        text = self.logs.get(pod.uid, "output\n")
        return None if text is None else part_of_log(text.encode(), most_bytes, last_lines)

    async def events(self, pod):
        return [each for each in self.all(kinds.EVENT) if each["involvedObject"]["uid"] == pod.uid]

    async def last_log_time(self, pod, container):
        return None


def part_of_log(log, most_bytes, last_lines):
    return (b"".join(log.splitlines(keepends=True)[-last_lines:]) if last_lines else log)[:most_bytes]


def is_batch_pod(raw):
    is_own = raw["metadata"].get("labels", {}).get(names.ROLE_LABEL) in ("run", "worker")
    return raw["spec"].get("restartPolicy", "Always") != "Always" and not is_own


def is_watched(kind, raw):
    return kind != kinds.POD or names.ROLE_LABEL in raw["metadata"].get("labels", {})
