"""The part of a cluster that the controller needs to run worker jobs. It keeps objects in memory, and has no pods."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from jobgate.core.model.objects import Meta
from jobgate.core.ports import Refused
from jobgate.protocol.activity import Person
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

log = logging.getLogger("jobgate.local")

T = TypeVar("T")

NAMESPACE = USER = "local"
PERSON = Person(name=USER, verified=True)


class LocalCluster:
    def __init__(self) -> None:
        self._objects: dict[Kind, dict[str, Json]] = defaultdict(dict)
        self._version = 0

    def _put(self, kind: Kind, body: Json) -> Json:
        self._version += 1
        stored = body | {"metadata": body["metadata"] | {"resourceVersion": str(self._version)}}
        self._objects[kind][body["metadata"]["name"]] = stored
        return stored

    async def identity(self) -> str:
        return "local"

    async def list_all(self, kind: Kind, keep: Callable[[Json], T], namespace: str = "") -> tuple[list[T], int]:
        return list(map(keep, self._objects[kind].values())), self._version

    list_cached = list_all

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return self._objects[kind].get(name)

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        if kind not in kinds.OWN_KINDS or dry_run:
            raise Refused(422, f"local mode has no {kind.plural}")
        name = body["metadata"]["name"]
        if name in self._objects[kind]:
            raise Refused(409, f"{kind.name} {name} already exists")
        if kind == kinds.POLICY:
            log.warning("%s keeps failing, and is paused until the program is restarted", *body["spec"]["jobs"])
        # With a new uid, a restart would count as deleting the job, and its missed ticks would be skipped.
        # A JobHold that is made again would also not find its record.
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"jobgate {kind.plural} {name}"))
        own = {"uid": uid, "generation": 1, "creationTimestamp": datetime.now(UTC).isoformat()}
        own |= {"namespace": NAMESPACE} if kind.namespaced else {}
        return self._put(kind, body | {"metadata": body["metadata"] | own})

    async def delete(self, kind: Kind, meta: Meta, *, unchanged: bool = False) -> None:
        self._objects[kind].pop(meta.name, None)

    async def mark(self, kind: Kind, meta: Meta, **metadata: dict[str, str]) -> Json | None:
        if (old := self._objects[kind].get(meta.name)) is None:
            return None
        added = {field: old["metadata"].get(field, {}) | values for field, values in metadata.items()}
        return self._put(kind, old | {"metadata": old["metadata"] | added})

    async def write_spec(self, kind: Kind, meta: Meta, spec: Json, finalizers: list[str]) -> Json | None:
        old = self._objects[kind].get(meta.name)
        if old is None:
            return None
        own = {"finalizers": finalizers, "generation": old["metadata"]["generation"] + 1}
        return self._put(kind, old | {"spec": spec, "metadata": old["metadata"] | own})

    async def write_metadata(
        self, kind: Kind, meta: Meta, annotations: dict[str, str], finalizers: list[str]
    ) -> Json | None:
        old = self._objects[kind].get(meta.name)
        if old is None or old["metadata"]["resourceVersion"] != str(meta.version):
            return None
        own = {"annotations": annotations, "finalizers": finalizers}
        return self._put(kind, old | {"metadata": old["metadata"] | own})

    async def write_status(self, kind: Kind, meta: Meta, status: Json) -> Json | None:
        old = self._objects[kind].get(meta.name)
        return old and self._put(kind, old | {"status": status})

    # The remaining methods are called only for pods and JobRuns, which do not exist in local mode.

    async def _do_nothing(self, *args: object, **kwargs: object) -> None:
        return None

    open_gate = patch_if_unchanged = stop_pod = remove_finalizer = read_log = last_log_time = _do_nothing

    async def events(self, pod: Meta) -> list[Json]:
        return []

    async def running_batch_pods(self, namespace: str) -> list[Json]:
        return []
