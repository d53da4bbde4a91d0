"""Lets go of pods when no operator will."""

from collections.abc import Iterable
from typing import Literal

from jobgate.resources import kinds, names
from jobgate.resources.base import Json, Model
from jobgate.sdk.checks import listed, name_of
from jobgate.sdk.errors import InvalidRequest, NotFound, WrongState
from jobgate.sdk.leader import Leader

_PASSES = 5


class CleanedPod(Model):
    namespace: str
    name: str
    action: Literal["Deleted", "FinalizerRemoved"]


class Cleanup(Leader):
    def cleanup(
        self, namespaces: Iterable[str] = (), *, force: bool = False, dry_run: bool = False
    ) -> list[CleanedPod]:
        """Removes jobgate's finalizer from pods, and deletes those behind its gate. By default in all namespaces."""
        scopes: list[str | None] = [name_of("namespace", each) for each in dict.fromkeys(listed(namespaces))]
        if not force and not dry_run and (leader := self._leader()):
            raise WrongState(
                f"an operator is running ({leader}), and needs its finalizers to see how runs end; "
                "stop it first, or use --force"
            )
        cleaned: dict[str, CleanedPod] = {}
        for _ in range(_PASSES):
            # With no selector, since a pod that lost its labels still has the finalizer.
            pods = [pod for each in scopes or [None] for pod in self._cluster.each(kinds.POD, each) if _is_ours(pod)]
            changed_meanwhile = False
            for pod in pods:
                if dry_run or self._let_go(pod):
                    cleaned.setdefault(pod["metadata"]["uid"], _describe(pod))
                else:
                    changed_meanwhile = True
            if not changed_meanwhile:
                return list(cleaned.values())
        raise WrongState("pods keep changing; stop the operator, then run this again")

    def _let_go(self, pod: Json) -> bool:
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


def _is_ours(pod: Json) -> bool:
    return _can_never_run(pod) or names.FINALIZER in pod["metadata"].get("finalizers", [])


def _describe(pod: Json) -> CleanedPod:
    meta = pod["metadata"]
    return CleanedPod(
        namespace=meta["namespace"], name=meta["name"], action="Deleted" if _can_never_run(pod) else "FinalizerRemoved"
    )
