"""Who an object says has created or changed it, and whether that can be believed."""

from dataclasses import dataclass
from datetime import datetime

from jobgate.protocol.activity import MAX_NAME_LENGTH, Person
from jobgate.resources import names
from jobgate.resources.base import Json


@dataclass(frozen=True, slots=True)
class Signature:
    by: Person
    at: datetime | None
    """When the API server accepted the write, if the object says so."""


@dataclass(frozen=True, slots=True)
class Signatures:
    created: Signature
    fields: dict[str, Signature]
    """For those of `names.SIGNED_FIELDS` that are set."""
    is_copy: bool
    """It was restored from a backup, or made from another object."""
    needs_mark: bool
    """It has a name, so only the person with that name could restore it from a backup."""

    @classmethod
    def read(cls, raw: Json, checked_since: datetime | None) -> "Signatures":
        """`checked_since` is when the API server began to refuse false names. None if it does not."""
        metadata = raw["metadata"]
        annotations, created_at = (
            metadata.get("annotations") or {},
            datetime.fromisoformat(metadata["creationTimestamp"]),
        )
        mark = annotations.get(names.RECORDED_ANNOTATION)
        is_copy = mark not in (None, metadata["uid"])

        def signature(annotation: str, writer: Json, at: datetime | None) -> Signature:
            name = annotations.get(annotation, "")[:MAX_NAME_LENGTH] or None
            checked = checked_since is not None and checked_since <= (at or created_at) and not is_copy
            via = None if name else _program(writer)
            return Signature(Person.model_construct(name=name, verified=bool(name) and checked, via=via), at)

        def of_field(field: str) -> Signature:
            writer = _latest([each for each in writers if f"f:{field}" in each["fieldsV1"]["f:spec"]])
            return signature(names.SIGNED_FIELDS[field], writer, _written_at(writer))

        writers = _writers(metadata)
        created = signature(names.REQUESTED_BY_ANNOTATION, min(writers, key=_time, default={}), created_at)
        fields = {field: of_field(field) for field in names.SIGNED_FIELDS if raw["spec"].get(field)}
        has_name = any(each.by.name for each in (created, *fields.values()))
        return cls(created, fields, is_copy, needs_mark=has_name and mark is None)


def last_edit(raw: Json) -> Signature:
    """The latest change of the spec. It never has a name."""
    writer = _latest(_writers(raw["metadata"]))
    return Signature(Person.model_construct(name=None, verified=False, via=_program(writer)), _written_at(writer))


def _writers(metadata: Json) -> list[Json]:
    """The entries of managedFields that own a part of the spec."""
    return [each for each in metadata.get("managedFields") or [] if "f:spec" in each.get("fieldsV1", {})]


def _time(writer: Json) -> str:
    return str(writer.get("time", ""))


def _latest(writers: list[Json]) -> Json:
    return max(reversed(writers), key=_time, default={})


def _written_at(writer: Json) -> datetime | None:
    return datetime.fromisoformat(writer["time"]) if "time" in writer else None


def _program(writer: Json) -> str | None:
    return writer.get("manager", "")[:128] or None


def abort_message(by: Person, reason: str | None) -> str:
    return (f"aborted by {by.label}" if by.name else "aborted on request") + (f": {reason}" if reason else "")
