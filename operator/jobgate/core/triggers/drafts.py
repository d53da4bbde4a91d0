"""Records for the runs that triggers ask for."""

import uuid
from datetime import datetime
from typing import Any

from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.ownership import marked
from jobgate.core.model.records import Run
from jobgate.protocol.base import TriggerName
from jobgate.resources.keys import JobKey


def run_id(job_key: JobKey, *identity: object) -> str:
    """The same for every operator and every try, so that the store accepts only one record."""
    id_ = uuid.uuid5(uuid.NAMESPACE_URL, " ".join(["jobgate", job_key, *map(str, identity)]))
    return marked(str(id_), job_key.namespace)


def run_name(job: str, id_: str, time: datetime | None = None) -> str:
    return f"{job[:41].rstrip('-.')}-{f'{time:%Y%m%d-%H%M%S}-{id_[:5]}' if time else id_[:8]}"


def draft(
    job: JobDefinition, trigger: TriggerName, id_: str, time: datetime | None, now: datetime, **fields: Any
) -> Run:
    namespace, name = job.meta.namespace, run_name(job.meta.name, id_, time)
    fields = {"requested_by": trigger.lower(), "sequence": int(time.timestamp()) if time else 0, **fields}
    return Run(id=id_, namespace=namespace, job=job.meta.name, name=name, trigger=trigger, created_at=now, **fields)
