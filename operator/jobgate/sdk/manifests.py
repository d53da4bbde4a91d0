"""Reads objects from YAML or JSON as kubectl would, and writes YAML that kubectl reads as it was meant."""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml

from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind
from jobgate.sdk.errors import InvalidRequest

_KINDS = {kind.name: kind for kind in kinds.USER_KINDS}
# `kubectl get jobgate` lists JobWorkers too. A copy of one would hold back jobs for a worker that is long gone.
OPERATORS_KINDS = tuple(kind.name for kind in kinds.OWN_KINDS if kind not in kinds.USER_KINDS)
# What `kubectl get -o yaml` adds, and an apply refuses or trips over.
_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


@dataclass(frozen=True)
class Manifest:
    kind: Kind
    name: str
    namespace: str | None
    body: Json


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"])
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def construct_int(self, node: yaml.ScalarNode) -> int | str:
        return node.value if ":" in node.value else self.construct_yaml_int(node)


# For Kubernetes, 2027-01-05, 12:30 and = are text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:value", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_int)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl reads y, n, 08 and 1e3 as other types than text, though PyYAML does not.
        risky = re.fullmatch(r"[yYnN]|[-+.]*\d[\da-fA-FoOxX_.+-]*", text)
        quoted = risky or not text.replace("\n", "").isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_yaml(*documents: object, explicit_start: bool = False, allow_unicode: bool = False) -> str:
    return yaml.dump_all(
        documents,
        Dumper=_Dumper,
        sort_keys=False,
        width=120,
        explicit_start=explicit_start,
        allow_unicode=allow_unicode,
    )


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    mapping: Json = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key} is given twice")
        mapping[key] = value
    return mapping


def _documents(content: bytes | str) -> list[object]:
    try:
        # JSON first, as YAML forbids the tabs that it may be indented with.
        return [json.loads(content, object_pairs_hook=_unique)]
    except (json.JSONDecodeError, UnicodeDecodeError):
        return list(json.loads(json.dumps(list(yaml.load_all(content, _Loader)))))


def _objects(document: object) -> Iterator[Json]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        document = document["items"]
    if isinstance(document, list):
        for item in document:
            yield from _objects(item)
    elif isinstance(document, dict) and document.get("apiVersion") and isinstance(document.get("kind"), str):
        yield document
    elif document is not None:
        raise ValueError("each document must be an object with apiVersion and kind")


def _manifest(body: Json) -> Manifest:
    kind, metadata = _KINDS.get(body["kind"]), body.get("metadata")
    if kind is None or body["apiVersion"] != kind.api_version:
        raise ValueError(f"there is no kind {body['kind']} in {body['apiVersion']}; jobgate has {names.API_VERSION}")
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str):
        raise ValueError(f"a {kind.name} has no metadata.name")
    body = {key: value for key, value in body.items() if key != "status"}
    body["metadata"] = {key: value for key, value in metadata.items() if key not in _SERVER_METADATA}
    return Manifest(kind, metadata["name"], metadata.get("namespace") or None, body)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidRequest(f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InvalidRequest(f"{source}: {' '.join(str(error).split())}") from None


def read_objects(content: bytes | str, source: str) -> list[Json]:
    """Of any kind, with Lists opened."""
    with _reading(source):
        return list(_objects(_documents(content)))


def read_manifests(content: bytes | str, source: str = "the manifest") -> tuple[list[Manifest], list[str]]:
    """Those of jobgate's objects that people apply, and the kinds of the others."""
    own, others = [], []
    with _reading(source):
        for body in read_objects(content, source):
            of_group = str(body["apiVersion"]).startswith(f"{names.GROUP}/")
            if body["kind"] in _KINDS or (of_group and body["kind"] not in OPERATORS_KINDS):
                own.append(_manifest(body))
            else:
                others.append(body["kind"])
    if not own:
        raise InvalidRequest(f"{source} holds no object of {names.API_VERSION} that can be applied")
    return own, others
