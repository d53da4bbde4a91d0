"""What the API server refuses: the CRD's schema and CEL rules, and the rules for every object's metadata."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import cel

from jobgate.resources.base import Json
from jobgate.resources.crds import Crd
from jobgate.resources.schemas import VALIDATIONS
from jobgate.tools.validate import metadata, schema
from jobgate.tools.validate.mistakes import FieldMistake, FieldPath, of_rule, text_at, value_at
from jobgate.tools.validate.pod_schema import bundled

# These are Kubernetes' additions to CEL, as far as the CRDs use them.
FUNCTIONS: dict[str, Any] = {"replace": str.replace, "findAll": lambda text, pattern: re.findall(pattern, text)}
_GENERATED_PREFIX, _GENERATED_SUFFIX = 58, "xxxxx"
_compiled = cache(cel.compile)
_crd_schemas: dict[str, Json] = {}


def _schema_of(crd: Crd) -> Json:
    if crd.kind.name not in _crd_schemas:
        own = crd.schema()
        # The API server ignores the status of an object that is applied.
        common = {"apiVersion": {}, "kind": {}, "metadata": bundled().metadata, "status": {}}
        _crd_schemas[crd.kind.name] = own | {"properties": own["properties"] | common}
    return _crd_schemas[crd.kind.name]


def as_stored(crd: Crd, body: Json) -> Json:
    stored: Json = schema.as_stored(body, _schema_of(crd))
    return stored


def mistakes(crd: Crd, stored: Json) -> Iterator[FieldMistake]:
    given = stored.get("metadata", {})
    # The API server generates the name before it applies the rules.
    named = stored | {"metadata": {"name": _generated_name(stored)} | given} if isinstance(given, dict) else stored
    yield from schema.mistakes(named, _schema_of(crd), (), _of_rules)


def _generated_name(stored: Json) -> str:
    return text_at(stored, "metadata", "generateName")[:_GENERATED_PREFIX] + _GENERATED_SUFFIX


def of_metadata(crd: Crd, stored: Json) -> Iterator[FieldMistake]:
    if name := text_at(stored, "metadata", "name"):
        yield from metadata.of_name(name, ("metadata", "name"))
    if text_at(stored, "metadata", "generateName"):
        yield from metadata.of_name(_generated_name(stored), ("metadata", "generateName"))
    elif not name:
        yield FieldMistake(("metadata", "name"), "is required")
    if crd.kind.namespaced and (namespace := text_at(stored, "metadata", "namespace")):
        yield from metadata.of_short_name(namespace, ("metadata", "namespace"))
    yield from metadata.of_labels_and_annotations(value_at(stored, "metadata"), ("metadata",))


def _of_rules(value: Any, of_value: Json, path: FieldPath, members_are_right: bool) -> Iterator[FieldMistake]:
    # A rule with oldSelf applies only to an edit.
    if rules := [each for each in of_value.get(VALIDATIONS, []) if "oldSelf" not in each["rule"]]:
        context = cel.Context({"self": _for_cel(value, of_value)}, FUNCTIONS)
        for each in rules:
            holds = _holds(each["rule"], context)
            # The API server counts an error in a rule as a failure. A wrong member has been reported already.
            if holds is False or (holds is None and members_are_right):
                yield of_rule(path, value, each["message"]) if path else _of_whole_object(each["message"])


def _of_whole_object(message: str) -> FieldMistake:
    """Such a rule can see nothing of the metadata but the name."""
    return FieldMistake(("metadata", "name"), message)


def _holds(rule: str, context: cel.Context) -> bool | None:
    """None if a field that the rule needs is missing, or has the wrong type."""
    try:
        return bool(_compiled(rule).execute(context))
    except (KeyError, TypeError, ValueError, RuntimeError):
        return None


def _for_cel(value: Any, of_value: Json) -> Any:
    """A rule sees only the fields that the schema has, and sees times as times."""
    if isinstance(value, dict):
        members = ((key, each, schema.member_schema(of_value, key)) for key, each in value.items())
        return {key: _for_cel(each, inner) for key, each, inner in members if inner}
    if isinstance(value, list):
        return [_for_cel(each, of_value.get("items", {})) for each in value]
    return schema.read_time(value) if of_value.get("format") == "date-time" and isinstance(value, str) else value
