"""The templates of the pods that run jobgate's own image: a remote job's adapter, and a notify job's pod."""

from jobgate.core.model.pods import ADAPTER, START_ANNOTATION, UNSENT
from jobgate.protocol import notify as notify_protocol
from jobgate.protocol.remote import SCRIPTS_FOLDER, SECRET_FOLDER, SETTINGS_VARIABLE, AdapterSettings
from jobgate.resources.base import Json
from jobgate.resources.executors import AdapterPod, NotifySpec, RemoteSpec
from jobgate.resources.links import CONSOLE_URL_VARIABLE

NOTIFY = "notify"
_Volume = tuple[str, str, Json]
"""Its name, where it is mounted, and its source."""


def adapter_template(remote: RemoteSpec, uri: str | None, image: str) -> Json:
    settings = AdapterSettings(remote=remote, uri=uri).model_dump_json(exclude_none=True)
    volumes: list[_Volume] = [
        *([("scripts", SCRIPTS_FOLDER, {"configMap": {"name": remote.scripts}})] if remote.scripts else []),
        *([("secret", SECRET_FOLDER, {"secret": {"secretName": remote.secret}})] if remote.secret else []),
    ]
    own = remote.adapter or AdapterPod()
    own = own.but(annotations={**own.annotations, START_ANNOTATION: uri or UNSENT})
    return _template(ADAPTER, image, {SETTINGS_VARIABLE: settings}, volumes, own)


def notify_template(notify: NotifySpec, image: str, console_url: str | None) -> Json:
    # The kubelet would wait for a missing Secret until the start timeout. The program says at once what is missing.
    secret = {"secret": {"secretName": notify.secret, "optional": True}}
    variables = {notify_protocol.SETTINGS_VARIABLE: notify.model_dump_json(exclude_none=True)}
    variables |= {CONSOLE_URL_VARIABLE: console_url} if console_url else {}
    volumes = [("secret", notify_protocol.SECRET_FOLDER, secret)]
    return _template(NOTIFY, image, variables, volumes, notify.pod or AdapterPod())


def notify_spec_in(pod_spec: Json) -> NotifySpec | None:
    """What a notify job's pod was built from. None for any other pod."""
    container: Json = next((each for each in pod_spec["containers"] if each["name"] == NOTIFY), {})
    settings = {each["name"]: each.get("value") for each in container.get("env", [])}.get(
        notify_protocol.SETTINGS_VARIABLE
    )
    return NotifySpec.model_validate_json(settings.replace("$$", "$")) if settings else None


def _template(program: str, image: str, variables: dict[str, str], volumes: list[_Volume], own: AdapterPod) -> Json:
    """The container has the name of the package that it runs."""
    container = {
        "name": program,
        "image": image,
        "command": ["python", "-m", f"jobgate.{program}"],
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path, _ in volumes],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "metadata": {"labels": own.labels, "annotations": own.annotations},
        "spec": {
            **own.model_dump(include={"node_selector", "tolerations"}, exclude_defaults=True),
            "containers": [container],
            "volumes": [{"name": name, **source} for name, _, source in volumes],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
