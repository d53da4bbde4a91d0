"""Builds /openapi.json from the declarations of the routes."""

import inspect
import re
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from jobgate.protocol.base import Problem
from jobgate.resources import names
from jobgate.resources.base import Json, Model
from jobgate.server.routing import Route

_ERRORS = (
    "400: invalid input. 401: no valid token. 403: permission denied. 404: not found. "
    "409: not possible in the current state. 413: over a limit. 503: try again shortly."
)
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A ServiceAccount token with audience jobgate."},
    "header": {"type": "apiKey", "in": "header", "name": names.TOKEN_HEADER},
}
_REFERENCE = "#/components/schemas/{model}"


def _content(model: type[Model]) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}}


def _operation(route: Route, schemas: Json) -> Json:
    needs = f"Needs `{route.right[0]}` on `{route.right[1]}.{names.GROUP}`." if route.right else ""
    in_path = re.findall(r"{(\w+)}", route.path)
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path]
    operation: Json = {
        "operationId": route.handler.__name__ + ("_in_all_namespaces" if route.right and not in_path else ""),
        "description": f"{inspect.getdoc(route.handler)} {needs}".strip(),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", **_content(route.output)},
            "default": {"description": _ERRORS, **_content(Problem)},
        },
    }
    if route.input and route.method == "GET":
        fields = schemas[route.input.__name__]["properties"]
        operation["parameters"] += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    elif route.input:
        operation["requestBody"] = {"required": True, **_content(route.input)}
    return operation


def describe(routes: list[Route]) -> Json:
    models: list[type[Model]] = [Problem, *(each for route in routes for each in (route.input, route.output) if each)]
    _, collected = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, collected["$defs"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "jobgate", "version": version("jobgate")},
        "paths": paths,
        "security": [{"bearer": []}, {"header": []}],
        "components": {"schemas": collected["$defs"], "securitySchemes": _SECURITY_SCHEMES},
    }
