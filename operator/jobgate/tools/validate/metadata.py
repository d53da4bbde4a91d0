"""Kubernetes' rules for names, labels and annotations."""

import re
from collections.abc import Iterator

from jobgate.resources.limits import quoted
from jobgate.tools.validate.mistakes import FieldMistake, FieldPath, mapping_at

_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_WORD)
_DNS_NAME = re.compile(rf"{_WORD}(\.{_WORD})*")
_LABEL_PART = re.compile("[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_ENDS = "with a letter or digit at each end"
_MAX_ANNOTATION_BYTES = 256 * 1024


def _is_dns_name(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def of_name(name: str, path: FieldPath) -> Iterator[FieldMistake]:
    """For an object."""
    if not _is_dns_name(name):
        yield FieldMistake(path, f"{quoted(name)} must be up to 253 lower-case letters, digits, - and ., {_ENDS}")


def of_short_name(name: str, path: FieldPath) -> Iterator[FieldMistake]:
    """For a namespace, a container or a volume."""
    if len(name) > 63 or not _DNS_LABEL.fullmatch(name):
        yield FieldMistake(path, f"{quoted(name)} must be up to 63 lower-case letters, digits and -, {_ENDS}")


def _of_key(key: str, path: FieldPath) -> Iterator[FieldMistake]:
    prefix, slash, name = key.rpartition("/")
    if not _LABEL_PART.fullmatch(name) or (slash and not _is_dns_name(prefix)):
        form = f"up to 63 letters, digits, -, _ and ., {_ENDS}. It may have a prefix, as in example.com/db"
        yield FieldMistake(path, f"a key must be {form}")


def of_labels(owner: object, field: str, path: FieldPath) -> Iterator[FieldMistake]:
    for key, value in mapping_at(owner, field).items():
        yield from _of_key(key, (*path, field, key))
        if value and isinstance(value, str) and not _LABEL_PART.fullmatch(value):
            message = f"{quoted(value)} must be up to 63 letters, digits, -, _ and ., {_ENDS}"
            yield FieldMistake((*path, field, key), message)


def of_labels_and_annotations(metadata: object, path: FieldPath) -> Iterator[FieldMistake]:
    yield from of_labels(metadata, "labels", path)
    annotations = mapping_at(metadata, "annotations")
    for key in annotations:
        yield from _of_key(key.lower(), (*path, "annotations", key))
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield FieldMistake((*path, "annotations"), f"may take at most {_MAX_ANNOTATION_BYTES} bytes together")
