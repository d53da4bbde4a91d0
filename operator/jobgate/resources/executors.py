"""The settings of the executors that need no pod template: worker, remote, notify and existing."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from jobgate.resources.base import Duration, Model, Name, ObjectName, PositiveDuration
from jobgate.resources.schemas import Matches, cel
from jobgate.resources.selector import LabelValue, Selector, selector_text

_Labels = Annotated[dict[str, LabelValue], Field(max_length=32)]
_URL = Matches(r"^https?://[^/@\s?#]+(/[^\s?#]*)?$", "must be an http or https URL with no user, query or spaces")
_NAME = Matches("^[A-Za-z0-9][A-Za-z0-9._-]*$", "must start with a letter or digit, and have only those, ., _ and -")


class WorkerSpec(Model):
    release_after: PositiveDuration | None = None
    """Free a run's hold when its worker has not reported for this long. Conflicting runs can then overlap."""


class Toleration(Model):
    key: Annotated[str, Field(max_length=317)] | None = None
    """The taint's key. If not set, every key matches."""
    operator: Literal["Equal", "Exists"] | None = None
    """Equal (the default) compares the key and the value. Exists compares only the key."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. If not set, every effect matches."""
    toleration_seconds: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """How long the pod stays on a node that gets a NoExecute taint."""


class AdapterPod(Model):
    labels: _Labels = {}
    """Added to the pod's labels."""
    annotations: Annotated[dict[str, Annotated[str, Field(max_length=2000)]], Field(max_length=32)] = {}
    """Added to the pod's annotations."""
    node_selector: _Labels = {}
    """Labels that the pod's node must have."""
    tolerations: Annotated[list[Toleration], Field(max_length=32)] = []
    """Taints that the pod's node may have."""


class RemoteSpec(Model):
    url: Annotated[str, Field(max_length=2000), _URL]
    """The executor's base URL, such as https://host:5000/jobs/. Put credentials in the secret, not here."""
    name: Annotated[str, Field(max_length=200), _NAME] | None = None
    """The job's name on the executor. By default, the name of the JobDefinition."""
    poll_interval: PositiveDuration = timedelta(seconds=5)
    """How often to ask the executor for the job's status and log lines."""
    scripts: ObjectName | None = None
    """A ConfigMap whose files are uploaded with each start."""
    secret: ObjectName | None = None
    """A Secret with any of these keys: username and password, token, ca.crt."""
    adapter: AdapterPod | None = None
    """Settings for the adapter pod, which calls the executor."""


class NotifySpec(Model):
    secret: ObjectName
    """A Secret in this namespace. Its key `url` has one Apprise URL on each line."""
    retry_for: Duration = timedelta(minutes=5)
    """How long a failed delivery is tried again before the run fails."""
    pod: AdapterPod | None = None
    """Settings for the pod that sends the message."""


_EXISTING_RULES = {"existing needs exactly one of cronJob and selector": "has(self.cronJob) != has(self.selector)"}


class ExistingSpec(Model):
    model_config = ConfigDict(json_schema_extra=cel(_EXISTING_RULES))

    cron_job: Name | None = None
    """A CronJob in this namespace. Its Jobs are governed, also those from kubectl create job --from."""
    selector: Selector | None = None
    """Pods by their labels, if their restartPolicy is not Always. An empty selector matches all such pods."""

    def selects(self, labels: Mapping[str, str], cron_job: str | None) -> bool:
        """`labels` are the pod's, and `cron_job` owns the pod's Job."""
        return self.selector.matches(labels) if self.selector else cron_job is not None and cron_job == self.cron_job

    @property
    def description(self) -> str:
        if self.selector is None:
            return f"CronJob {self.cron_job}"
        return f"pods with {text}" if (text := selector_text(self.selector)) else "all batch pods"
