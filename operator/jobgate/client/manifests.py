"""Reads objects from YAML or JSON as kubectl would, and writes YAML that kubectl reads as the same values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml

from jobgate.client.decoding import BadDocument, Place, decode, plain_value
from jobgate.client.errors import InvalidRequest
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind
from jobgate.resources.limits import shortened

T = TypeVar("T")

_KINDS = {kind.name: kind for kind in kinds.USER_KINDS}
# `kubectl get jobgate` lists JobWorkers too. Applying a copy would block jobs for a worker that is gone.
OPERATORS_KINDS = tuple(kind.name for kind in kinds.OWN_KINDS if kind not in kinds.USER_KINDS)
# `kubectl get -o yaml` adds these fields, and they make an apply fail.
_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


@dataclass(frozen=True)
class Manifest:
    kind: Kind
    name: str
    namespace: str | None
    body: Json


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl reads y, n, 08 and 1e3 as other types than text, though PyYAML does not.
        risky = not isinstance(plain_value(text), str)
        quoted = risky or not text.replace("\n", "").isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_yaml(*documents: object, **options: Any) -> str:
    return str(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120, **options))


def objects_in(value: object, place: Place) -> Iterator[tuple[Json, Place]]:
    """The objects of one document. A List is replaced by its items."""
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        # In a list of one kind, as the API server sends it, the items need not repeat the kind.
        shared = {"apiVersion": value.get("apiVersion"), "kind": str(value["kind"]).removesuffix("List")}
        items = value["items"] if isinstance(value["items"], list) else [value["items"]]
        value = [shared | each if isinstance(each, dict) and not each.keys() & shared else each for each in items]
        place = place.at(["items"])
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from objects_in(item, place.at([index]))
    elif isinstance(value, dict) and value.get("apiVersion") and value.get("kind") and isinstance(value["kind"], str):
        yield value, place
    elif value is not None:
        raise BadDocument(place.line, "each document must be an object with apiVersion and kind")


def _manifest(body: Json) -> Manifest:
    kind, metadata = _KINDS.get(body["kind"]), body.get("metadata")
    if kind is None or body["apiVersion"] != kind.api_version:
        raise ValueError(f"there is no kind {body['kind']} in {body['apiVersion']}; jobgate has {names.API_VERSION}")
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str):
        raise ValueError(f"a {kind.name} has no metadata.name")
    body = {key: value for key, value in body.items() if key != "status"}
    body["metadata"] = {key: value for key, value in metadata.items() if key not in _SERVER_METADATA}
    return Manifest(kind, metadata["name"], metadata.get("namespace") or None, body)


def _read(content: bytes | str, source: str, convert: Callable[[Json], T]) -> list[T]:
    found: list[T] = []
    where = source
    try:
        for document in decode(content):
            for body, place in objects_in(document.value, document.place):
                where = f"{source}, line {place.line}"
                found.append(convert(body))
    except BadDocument as error:
        raise InvalidRequest(f"{source}, line {error.line}: {error}") from None
    except ValueError as error:
        raise InvalidRequest(f"{where}: {error}") from None
    return found


def read_objects(content: bytes | str, source: str) -> list[Json]:
    """Reads objects of any kind. A List is replaced by its items."""
    return _read(content, source, dict)


def _manifest_or_kind(body: Json) -> Manifest | str:
    of_group = str(body["apiVersion"]).startswith(f"{names.GROUP}/")
    is_own = body["kind"] in _KINDS or (of_group and body["kind"] not in OPERATORS_KINDS)
    return _manifest(body) if is_own else shortened(body["kind"])


def read_manifests(content: bytes | str, source: str = "the manifest") -> tuple[list[Manifest], list[str]]:
    """Returns the jobgate objects that users may apply, and the kinds of all other objects."""
    found = _read(content, source, _manifest_or_kind)
    own = [each for each in found if isinstance(each, Manifest)]
    if not own:
        raise InvalidRequest(f"{source} holds no object of {names.API_VERSION} that can be applied")
    return own, [each for each in found if isinstance(each, str)]
