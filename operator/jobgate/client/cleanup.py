"""Lets go of pods and JobWorkers when no operator will."""

from collections.abc import Callable, Iterable
from typing import Literal

from jobgate.client.checks import listed, name_of
from jobgate.client.errors import AccessDenied, InvalidRequest, MissingCrd, NotFound, WrongState
from jobgate.client.leader import Leader
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, Model
from jobgate.resources.kinds import Kind

_PASSES = 5


class CleanedPod(Model):
    namespace: str
    name: str
    action: Literal["Deleted", "FinalizerRemoved"]


class CleanedWorker(Model):
    namespace: str
    name: str


class Cleaned(list[CleanedPod]):
    """The pods. The JobWorkers are kept apart, since callers take each item for a pod."""

    def __init__(self, pods: Iterable[CleanedPod] = ()) -> None:
        super().__init__(pods)
        self.workers: list[CleanedWorker] = []
        """The JobWorkers that lost the finalizer."""
        self.denied: list[str] = []
        """Why some JobWorkers may still have it."""


class CleanupMethods(Leader):
    def cleanup(self, namespaces: Iterable[str] = (), *, force: bool = False, dry_run: bool = False) -> Cleaned:
        """Removes jobgate's finalizer from pods and JobWorkers, and deletes the pods behind its gate.

        By default in all namespaces. It deletes no JobWorker, since a later operator needs them.
        """
        scopes: list[str | None] = [name_of("namespace", each) for each in dict.fromkeys(listed(namespaces))]
        if not force and not dry_run and (leader := self._leader()):
            raise WrongState(
                f"an operator is running ({leader}), and needs its finalizers to see how runs end; "
                "stop it first, or use --force"
            )
        cleaned, scopes = Cleaned(), scopes or [None]
        for scope in scopes:
            cleaned += map(_describe, self._sweep(kinds.POD, scope, self._let_go_of_pod, dry_run))
        for scope in scopes:
            try:
                for worker in self._sweep(kinds.JOB_WORKER, scope, self._let_go_of_worker, dry_run):
                    meta = worker["metadata"]
                    cleaned.workers.append(CleanedWorker(namespace=meta["namespace"], name=meta["name"]))
            except MissingCrd:
                break
            except AccessDenied as error:
                # Rights on pods alone are enough to clean up the pods.
                cleaned.denied.append(str(error))
        return cleaned

    def _sweep(self, kind: Kind, namespace: str | None, let_go: Callable[[Json], bool], dry_run: bool) -> list[Json]:
        """`let_go` returns False if the object has changed since it was listed."""
        cleaned: dict[str, Json] = {}
        for _ in range(_PASSES):
            changed_meanwhile = False
            # With no selector, since an object that lost its labels still has the finalizer.
            for each in list(filter(_is_ours, self._cluster.each(kind, namespace))):
                if dry_run or let_go(each):
                    cleaned.setdefault(each["metadata"]["uid"], each)
                else:
                    changed_meanwhile = True
            if not changed_meanwhile:
                return list(cleaned.values())
        raise WrongState(f"{kind.plural} keep changing; stop the operator, then run this again")

    def _let_go_of_worker(self, worker: Json) -> bool:
        meta = worker["metadata"]
        # A custom kind takes only the whole list, so the version guards the others' finalizers.
        others = [each for each in meta["finalizers"] if each != names.FINALIZER]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": others}}
        try:
            self._cluster.patch(kinds.JOB_WORKER, meta["namespace"], meta["name"], patch)
        except NotFound:
            pass
        except WrongState:
            return False
        return True

    def _let_go_of_pod(self, pod: Json) -> bool:
        meta = pod["metadata"]
        path = kinds.POD.path(meta["namespace"], meta["name"])
        try:
            if _can_never_run(pod):
                # Only as it was listed: its gate may have been opened since.
                unchanged = {"uid": meta["uid"], "resourceVersion": meta["resourceVersion"]}
                self._cluster.call("DELETE", path, {"preconditions": unchanged})
            if names.FINALIZER in meta.get("finalizers", []):
                patch = {"metadata": {"uid": meta["uid"], "$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}}
                headers = {"Content-Type": "application/strategic-merge-patch+json"}
                self._cluster.call("PATCH", path, patch, headers=headers)
        except NotFound:
            pass
        except WrongState:
            return False
        except InvalidRequest as error:
            # Another pod has taken its name.
            if "metadata.uid" not in str(error):
                raise
            return False
        return True


def _can_never_run(pod: Json) -> bool:
    gated = {"name": names.SCHEDULING_GATE} in pod["spec"].get("schedulingGates", [])
    return gated and "deletionTimestamp" not in pod["metadata"]


def _is_ours(found: Json) -> bool:
    return _can_never_run(found) or names.FINALIZER in found["metadata"].get("finalizers", [])


def _describe(pod: Json) -> CleanedPod:
    meta = pod["metadata"]
    return CleanedPod(
        namespace=meta["namespace"], name=meta["name"], action="Deleted" if _can_never_run(pod) else "FinalizerRemoved"
    )
