"""Checks that are part of a model's schema. They run in the API server, or in pydantic's fast compiled core."""

from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from jobgate.resources.limits import check_json

# The key of the error message for `pattern` in a JSON schema.
PATTERN_MESSAGE = "x-pattern-message"
VALIDATIONS = "x-kubernetes-validations"


def cel(rules: dict[str, str]) -> dict[str, Any]:
    """The JSON schema for CEL rules that the API server checks. `rules` maps each error message to its rule."""
    return {VALIDATIONS: [{"rule": rule, "message": message} for message, rule in rules.items()]}


@dataclass(frozen=True)
class Matches:
    """A regular expression for text, and the error message that users see instead of the expression."""

    pattern: str
    message: str

    def around(self, schema: CoreSchema) -> CoreSchema:
        text = core_schema.str_schema(pattern=self.pattern)
        check = core_schema.custom_error_schema(text, "wrong_form", custom_error_message=self.message)
        return core_schema.chain_schema([schema, check])

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return self.around(handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return {**handler(schema), "pattern": self.pattern, PATTERN_MESSAGE: self.message}


NO_NUL = Matches(r"^[^\x00]*$", "must not contain a NUL character")
AT_LEAST_1S = "must be at least 1s"
NOT_ZERO_RULE = {AT_LEAST_1S: "self.matches('[1-9]')"}
_INNER = ("schema", "items_schema", "values_schema", "choices")


def storable(schema: Any) -> Any:
    """Makes a field's schema refuse values that JSON or BSON cannot hold. A nested model checks its own fields."""
    if isinstance(schema, list):
        return [storable(each) for each in schema]
    if schema["type"] == "model" or "ref" in schema:
        return schema
    if schema["type"] == "int" and not (schema.keys() & {"ge", "gt"} and schema.keys() & {"le", "lt"}):
        # This is a separate step, so that these limits do not appear in the CRDs.
        return core_schema.chain_schema([schema, core_schema.int_schema(ge=-(2**63), le=2**63 - 1)])
    if schema["type"] == "dict" and schema["values_schema"]["type"] == "any":
        # Such a dict is stored as JSON text, so its keys may contain any character.
        return core_schema.no_info_after_validator_function(check_json, schema)
    if schema["type"] == "dict" and schema["keys_schema"] == core_schema.str_schema():
        schema = schema | {"keys_schema": NO_NUL.around(schema["keys_schema"])}
    return schema | {key: storable(schema[key]) for key in _INNER if key in schema}
