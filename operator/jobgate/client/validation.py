"""Checks files of manifests with no cluster, and says on which line each mistake is."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from jobgate.client.decoding import BadDocument, Document, Place, decode
from jobgate.client.errors import InvalidRequest
from jobgate.client.input_files import FileName, Input, InputFile, InputFiles, read_file
from jobgate.client.manifests import OPERATORS_KINDS, objects_in
from jobgate.resources import kinds, names
from jobgate.resources.base import CLEANED, Json, Model
from jobgate.resources.crds import CRDS
from jobgate.resources.limits import MAX_ALIAS_BYTES, MIB, read_json, shortened
from jobgate.tools.validate import crd, spec
from jobgate.tools.validate.links import InputLinks, InputObject
from jobgate.tools.validate.mistakes import FieldMistake, FieldPath, Level, combined, suggestion, text_at
from jobgate.tools.validate.pod_schema import PodSchema, bundled

MAX_OBJECTS = 10_000
_CRDS = {each.kind.name: each for each in CRDS if each.kind in kinds.USER_KINDS}


class Mistake(Model):
    level: Level
    """The cluster refuses an object with an error, or shows it as Invalid. It accepts one with a warning."""
    file: Annotated[str, CLEANED]
    line: int
    kind: str | None = None
    name: str | None = None
    field: str | None = None
    message: str

    def __str__(self) -> str:
        title = " ".join(filter(None, (self.kind, self.name)))
        return ": ".join(filter(None, (f"{self.file}:{self.line}", self.level, title, self.field, self.message)))


class ValidationReport(Model):
    ok: bool
    """Whether there is no error. With `strict`, there must be no warning either."""
    mistakes: list[Mistake]
    """In the order of the files and lines."""
    checked: int
    """The number of jobgate's objects."""
    skipped: int
    """The number of objects of other kinds."""
    notes: list[Annotated[str, CLEANED]]
    """Each names a folder that was not read, and says how to check it."""


@dataclass(frozen=True)
class _Located:
    file: str
    body: Json
    place: Place

    def report(self, mistake: FieldMistake) -> Mistake:
        name = text_at(self.body, "metadata", "name") or text_at(self.body, "metadata", "generateName")
        return Mistake(
            level=mistake.level,
            file=self.file,
            line=self.place.at(mistake.path).line,
            kind=shortened(self.body["kind"]),
            name=shortened(name) or None,
            field=mistake.field or None,
            message=mistake.message,
        )


def validate(
    *inputs: Input,
    namespace: str | None = None,
    recursive: bool = False,
    strict: bool = False,
    pod_schema: FileName | None = None,
) -> ValidationReport:
    """Checks files, folders and open files together. Raises InvalidRequest only if it cannot check them.

    `namespace` is that of the objects that name none. `pod_schema` is a file with a cluster's OpenAPI document.
    """
    pods, files = _read_pod_schema(pod_schema) if pod_schema else bundled(), InputFiles(recursive)
    order: dict[str, int] = {}
    found: list[Mistake] = []
    own: list[tuple[_Located, InputObject]] = []
    skipped = 0
    for file in files.read(inputs):
        order.setdefault(file.name, len(order))
        for located in _objects(file, found):
            found += map(located.report, combined(_of_repeated_keys(located.place, ())))
            if mistake := _of_kind(located.body):
                found.append(located.report(mistake))
            elif located.body["apiVersion"] == names.API_VERSION and located.body["kind"] in _CRDS:
                own.append((located, _input_object(located.body, namespace or "default")))
            else:
                skipped += 1
            if len(own) > MAX_OBJECTS:
                raise InvalidRequest(f"the input has more than {MAX_OBJECTS} of jobgate's objects")
    if not (own or skipped or found):
        raise InvalidRequest(". ".join(["the input has no objects", *files.notes[:1]]))

    links = InputLinks([each for _, each in own])
    for located, input_object in own:
        found += map(located.report, _mistakes(input_object, links, pods))
    return ValidationReport(
        ok=not any(strict or each.level == "error" for each in found),
        mistakes=sorted(found, key=lambda each: (order.get(each.file, 0), each.line)),
        checked=len(own),
        skipped=skipped,
        notes=files.notes,
    )


def _read_pod_schema(file: FileName) -> PodSchema:
    given = read_file(file)
    try:
        openapi = read_json(given.content)
        return PodSchema.read(openapi if isinstance(openapi, dict) else {})
    except ValueError as error:
        raise InvalidRequest(f"{given.name} {error}") from None


def _objects(file: InputFile, found: list[Mistake]) -> Iterator[_Located]:
    """Adds to `found` what cannot be read as objects."""
    documents: list[Document] = []
    try:
        documents = decode(file.content)
    except BadDocument as error:
        found.append(Mistake(level="error", file=file.name, line=error.line, message=str(error)))
    for document in documents:
        if file.is_for_kustomize and not text_at(document.value, "kind"):
            continue  # It is a list of patches, or Kustomize's own settings.
        try:
            yield from (_Located(file.name, *each) for each in objects_in(document.value, document.place))
        except BadDocument as error:
            found.append(Mistake(level="error", file=file.name, line=error.line, message=str(error)))


def _of_repeated_keys(place: Place, path: FieldPath) -> Iterator[FieldMistake]:
    """These are looked for in all kinds. If a --- is missing, the next object silently replaces one of jobgate's."""
    for key, member in place.members.items():
        if member.replaces:
            message = f"is given twice, so the value on line {member.replaces} is ignored"
            hint = ". Is a --- missing before this object?" if (*path, key) == ("kind",) else ""
            yield FieldMistake((*path, key), message + hint, "warning")
        if member.members:
            yield from _of_repeated_keys(member, (*path, key))


def _of_kind(body: Json) -> FieldMistake | None:
    """Finds an object that is meant for jobgate, but that the cluster would not know."""
    kind, group = body["kind"], str(body["apiVersion"]).partition("/")[0]
    if (
        kind in _CRDS
        and body["apiVersion"] != names.API_VERSION
        and ("." not in group or suggestion(group, [names.GROUP]))
    ):
        return FieldMistake(("apiVersion",), f"must be {names.API_VERSION}")
    if group == names.GROUP and kind not in (*_CRDS, *OPERATORS_KINDS):
        return FieldMistake(("kind",), f"jobgate has no such kind{suggestion(kind, _CRDS)}")
    return None


def _input_object(body: Json, default_namespace: str) -> InputObject:
    of_kind = _CRDS[body["kind"]]
    namespace = text_at(body, "metadata", "namespace") or default_namespace
    return InputObject(of_kind.kind, namespace if of_kind.kind.namespaced else "", crd.as_stored(of_kind, body))


def _mistakes(of: InputObject, links: InputLinks, pods: PodSchema) -> list[FieldMistake]:
    of_kind = _CRDS[of.kind.name]
    if len(json.dumps(of.stored, ensure_ascii=False, separators=(",", ":")).encode()) > MAX_ALIAS_BYTES:
        return [FieldMistake((), f"the API server accepts no object of more than {MAX_ALIAS_BYTES // MIB} MiB")]
    return combined(
        crd.mistakes(of_kind, of.stored),
        crd.of_metadata(of_kind, of.stored),
        spec.mistakes(of_kind, of.stored, pods),
        links.mistakes(of),
    )
