"""Names that jobgate puts on Kubernetes objects, or finds there."""

from pathlib import Path

GROUP = "jobgate.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_LABEL = f"{GROUP}/job"
RUN_LABEL = f"{GROUP}/run"
RUN_ID_LABEL = f"{GROUP}/run-id"
# Its value is run, worker or existing. The operator watches only the pods that have this label.
ROLE_LABEL = f"{GROUP}/role"
EXISTING_ROLE = "existing"
OWN_ROLES = ("run", "worker")
# On a namespace, with the value "true". The webhook then sees its batch pods.
GOVERN_LABEL = f"{GROUP}/govern"
# Marks the objects that jobgate created, and therefore may delete.
CREATED_BY_LABEL = f"{GROUP}/created-by"
BY_OPERATOR, BY_CLIENT = "operator", "client"
NO_BACKUP_LABEL = "velero.io/exclude-from-backup"

ADMITTED_ANNOTATION = f"{GROUP}/admitted-as"
REQUESTED_BY_ANNOTATION = f"{GROUP}/requested-by"
ABORTED_BY_ANNOTATION = f"{GROUP}/aborted-by"
RELEASED_BY_ANNOTATION = f"{GROUP}/released-by"
LIFTED_BY_ANNOTATION = f"{GROUP}/lifted-by"
# For each field of a spec that asks for an action, the annotation that names who set it.
SIGNED_FIELDS = {"abort": ABORTED_BY_ANNOTATION, "release": RELEASED_BY_ANNOTATION, "lifted": LIFTED_BY_ANNOTATION}
# The UID of the object that the names were written on. A copy, or an object from a backup, has another UID.
RECORDED_ANNOTATION = f"{GROUP}/recorded-as"
CONTEXT_ANNOTATION = f"{GROUP}/context"
AUTHORITY_ANNOTATION = f"{GROUP}/ca"
LAUNCH_ANNOTATION = f"{GROUP}/launch"
GOVERNED_ANNOTATION = f"{GROUP}/governed"
ENDED_BY_ANNOTATION = f"{GROUP}/ended-by"
LATER_LABELS_ANNOTATION = f"{GROUP}/later-labels"

FINALIZER = f"{GROUP}/evidence"
SCHEDULING_GATE = f"{GROUP}/hold"

HOLD_PREFIX = "hold:"
LEASE = "jobgate"

# Exists in a pod that has a ServiceAccount mounted.
OWN_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

TOKEN_AUDIENCE = "jobgate"
# A second audience, which ends with the name of the user who asked for the token.
USER_AUDIENCE_PREFIX = f"{GROUP}/user:"
# The API server's service proxy strips Authorization, so a token can be sent in this header instead.
TOKEN_HEADER = "X-Jobgate-Token"


def failure_pause_name(job: str) -> str:
    """The JobPolicy that `pauseAfterFailures` creates."""
    return f"{job}-paused-after-failures"


def hold_job(subject: str) -> str:
    """The `job` in a JobHold's record. `subject` is its constraint or its failed job. No real job has this name."""
    return f"{HOLD_PREFIX}{subject}"
