"""Kubernetes' own schema of a pod, taken from an API server's OpenAPI document."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

from jobgate.resources.base import Json

OPENAPI_PATH = "/openapi/v3/api/v1"
BUNDLED_FILE = "pod_schema.json"
POD_SPEC, OBJECT_META = "PodSpec", "ObjectMeta"
_ROOTS = (f"io.k8s.api.core.v1.{POD_SPEC}", f"io.k8s.apimachinery.pkg.apis.meta.v1.{OBJECT_META}")
_OWN_FORMS: dict[str, Json] = {
    "Quantity": {"type": ["string", "number"], "format": "quantity"},
    "IntOrString": {"type": ["string", "integer"], "format": "int32"},
}
# The document calls these fields required, but the API server accepts a pod without them.
_OPTIONAL = {
    "HTTPHeader": "value",
    "ISCSIVolumeSource": "lun",
    "PreferredSchedulingTerm": "preference",
    "ScaleIOVolumeSource": "secretRef",
    "SleepAction": "seconds",
    "Sysctl": "value",
}


@dataclass(frozen=True)
class PodSchema:
    definitions: dict[str, Json]
    """JSON Schemas by their short names. They refer to each other as #/definitions/NAME."""
    version: str | None = None
    """That of Kubernetes, if this is the schema that comes with jobgate."""

    @classmethod
    def read(cls, openapi: Json) -> "PodSchema":
        """Keeps only what a pod needs. Raises ValueError for any other document than that at OPENAPI_PATH."""
        definitions: dict[str, Json] = {}

        def convert(schema: Json) -> Json:
            if reference := schema.get("allOf", [schema])[0].get("$ref"):
                return {"$ref": f"#/definitions/{define(reference.rpartition('/')[2])}"}
            kept: Json = {key: schema[key] for key in ("type", "format", "enum", "required") if key in schema}
            kept |= {key: convert(schema[key]) for key in ("items", "additionalProperties") if key in schema}
            if "enum" in schema:
                kept["enum"] = sorted({*schema["enum"], ""})  # In a pod, empty text means the default.
            if "type" in kept.get("items", {}):
                kept["items"]["nullable"] = True  # The API server reads null as empty text, or as 0.
            if "properties" in schema:
                kept["properties"] = {name: convert(each) for name, each in schema["properties"].items()}
            return kept

        def define(full_name: str) -> str:
            name = full_name.rpartition(".")[2]
            if name not in definitions:
                definitions[name] = made = _OWN_FORMS.get(name) or convert(openapi["components"]["schemas"][full_name])
                if "required" in made:
                    made["required"] = [each for each in made["required"] if each != _OPTIONAL.get(name)]
            return name

        try:
            for root in _ROOTS:
                define(root)
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError(f"is not the document that this prints: kubectl get --raw {OPENAPI_PATH}") from None
        return cls(dict(sorted(definitions.items())))

    @cached_property
    def spec(self) -> Json:
        return self._resolved(self.definitions[POD_SPEC])

    @cached_property
    def metadata(self) -> Json:
        return self._resolved(self.definitions[OBJECT_META])

    def _resolved(self, schema: Json) -> Json:
        if "$ref" in schema:
            return self._resolved(self.definitions[schema["$ref"].rpartition("/")[2]])
        inner: Json = {key: self._resolved(schema[key]) for key in ("items", "additionalProperties") if key in schema}
        if "properties" in schema:
            inner["properties"] = {name: self._resolved(each) for name, each in schema["properties"].items()}
        return schema | inner


@cache
def bundled() -> PodSchema:
    """hack/pod_schema.py writes the file."""
    stored = json.loads(files(__package__).joinpath(BUNDLED_FILE).read_bytes())
    return PodSchema(stored["definitions"], stored["version"])
