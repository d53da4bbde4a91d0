"""Gives each definition a digest, and lets all records with the same definition share one object in memory."""

import hashlib
import json
import weakref
from typing import NamedTuple

from jobgate.core.model import stored
from jobgate.resources.definition import JobSpec


class StoredDefinition(NamedTuple):
    digest: str
    text: str
    """JSON, because a pod template may hold keys that MongoDB would read as operators."""


_by_digest: weakref.WeakValueDictionary[str, JobSpec] = weakref.WeakValueDictionary()
# By id(), since a JobSpec has no hash.
_stored_forms: dict[int, StoredDefinition] = {}


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _remember(spec: JobSpec, form: StoredDefinition) -> None:
    first = _by_digest.setdefault(form.digest, spec)
    _stored_forms[id(spec)] = _stored_forms.get(id(first), form)
    weakref.finalize(spec, _stored_forms.pop, id(spec))


def stored_form(spec: JobSpec) -> StoredDefinition:
    if id(spec) not in _stored_forms:
        text = spec.model_dump_json(exclude_none=True)
        _remember(spec, StoredDefinition(digest_of(text), text))
    return _stored_forms[id(spec)]


def shared(spec: JobSpec) -> JobSpec:
    """Returns an equal object that other records already use, if there is one."""
    return _by_digest.setdefault(stored_form(spec).digest, spec)


def in_memory(digest: str) -> JobSpec | None:
    return _by_digest.get(digest)


def parse(text: str) -> JobSpec:
    digest = digest_of(text)
    if (spec := in_memory(digest)) is None:
        try:
            spec = stored.read(JobSpec, json.loads(text))
        except (ValueError, RecursionError) as error:
            raise stored.Unreadable("definition", f"cannot be read: {error}") from None
        _remember(spec, StoredDefinition(digest, text))
    return spec
