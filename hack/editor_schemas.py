"""Builds the JSON Schemas in schemas/ from the CRDs and from Kubernetes' schema of a pod."""

import json
import re

from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.crds import CRDS, Crd
from jobgate.resources.schemas import VALIDATIONS
from jobgate.tools.validate.pod_schema import OBJECT_META, POD_SPEC, bundled
from jobgate.tools.validate.schema import OPAQUE

DRAFT = "http://json-schema.org/draft-07/schema#"
KUBERNETES = "The definitions are from Kubernetes. Copyright The Kubernetes Authors, Apache License 2.0."
PATTERN_RULE = re.compile(r"self\.matches\(r'([^']*)'\)")
METADATA = {"$ref": f"#/definitions/{OBJECT_META}"}


def convert(schema: Json, nullable: bool = False) -> Json:
    """Kubernetes reads a field with no value as absent, and refuses an unknown field. JSON Schema must be told both."""
    made = {key: each for key, each in schema.items() if not key.startswith("x-") and key != "nullable"}
    if made.get("format") != "date-time":
        made.pop("format", None)
    for rule in schema.get(VALIDATIONS, []):
        # Editors use JavaScript's expressions, which have no flags inside a pattern.
        if (match := PATTERN_RULE.fullmatch(rule["rule"])) and "(?i" not in match[1]:
            made |= {"pattern": match[1], "patternErrorMessage": rule["message"]}
    for child in ("items", "additionalProperties"):
        if child in schema:
            made[child] = convert(schema[child], nullable=child != "items")
    if "properties" in schema:
        required = schema.get("required", [])
        made["properties"] = {name: convert(each, name not in required) for name, each in schema["properties"].items()}
        made["additionalProperties"] = bool(schema.get(OPAQUE))
    if nullable and "type" in schema:
        made["type"] = [*([schema["type"]] if isinstance(schema["type"], str) else schema["type"]), "null"]
        made |= {"enum": [*schema["enum"], None]} if "enum" in schema else {}
    return made


def used_definitions(schema: Json) -> dict[str, Json]:
    found: dict[str, Json] = {}
    queue = [schema]
    for each in queue:
        for name in set(re.findall(r"#/definitions/(\w+)", json.dumps(each))) - found.keys():
            found[name] = convert(bundled().definitions[name], nullable=True)
            queue.append(found[name])
    return dict(sorted(found.items()))


def of_kind(crd: Crd) -> Json:
    own = crd.schema()
    if crd.kind == kinds.JOB_DEFINITION:
        template = own["properties"]["spec"]["properties"]["template"]
        template["properties"] = {"metadata": METADATA, "spec": {"$ref": f"#/definitions/{POD_SPEC}"}}
    own["required"] = ["apiVersion", "kind", "metadata", "spec"]
    own["properties"] = {
        "apiVersion": {"const": names.API_VERSION},
        "kind": {"const": crd.kind.name},
        "metadata": METADATA,
        "spec": own["properties"]["spec"],
        "status": {"description": "What jobgate reports. It is ignored when you apply the object."},
    }
    schema = convert(own)
    return {"title": crd.kind.name, **schema, "definitions": used_definitions(schema)}


def of_any_kind(files: dict[str, str]) -> Json:
    """It accepts every other kind, since a file often has ConfigMaps and the like beside its jobs."""
    cases = [
        {"if": {"required": ["kind"], "properties": {"kind": {"const": kind}}}, "then": {"$ref": file}}
        for kind, file in files.items()
    ]
    return {"title": "jobgate", "if": {"type": "object"}, "then": {"allOf": cases}}


def schema_files(notice: str) -> dict[str, str]:
    crds = [crd for crd in CRDS if crd.kind in kinds.USER_KINDS]
    files = {crd.kind.name: f"{crd.kind.name.lower()}_{names.VERSION}.json" for crd in crds}
    schemas = {files[crd.kind.name]: {"$comment": f"{notice} {KUBERNETES}", **of_kind(crd)} for crd in crds}
    schemas["jobgate.json"] = {"$comment": notice, **of_any_kind(files)}
    return {
        f"schemas/{name}": json.dumps({"$schema": DRAFT, **each}, indent=1) + "\n" for name, each in schemas.items()
    }
