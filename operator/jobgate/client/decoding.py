"""Turns a YAML or JSON file into the values that kubectl would send for it."""

import base64
import codecs
import json
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import yaml

from jobgate.resources.base import Json, valid_unicode
from jobgate.resources.limits import MAX_ALIAS_BYTES, MAX_DEPTH, MAX_FILE_BYTES, MIB, members, quoted, too_deep

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, object] = {
    spelling: value
    for value, words in (
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (None, ("", "~", "null")),
        (math.inf, (".inf", "+.inf")),
        (-math.inf, ("-.inf",)),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
} | dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
# kubectl first splits a file at these lines, so each part may have its own byte order mark.
_SEPARATOR = re.compile(r"^---[ \t]*(#.*)?\r?\n\ufeff?", re.MULTILINE)
# In double quotes, kubectl reads \' as ', but libyaml refuses it. This text replaces the backslash for libyaml.
_BACKSLASH = secrets.token_hex(16)
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_NOT_SPACE = re.compile(r"\S")


class BadDocument(ValueError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(str(cause))
        self.line = line


class Place(NamedTuple):
    """Where a value is in its file. The line of a field is that of its key."""

    line: int
    members: Mapping[str | int, "Place"] = {}
    replaces: int | None = None
    """The line of an earlier field with the same key, whose value is lost."""

    def at(self, path: Iterable[str | int]) -> "Place":
        """If the file does not have this field, the place of the nearest field around it."""
        place = self
        for step in path:
            if step not in place.members:
                return Place(place.line)
            place = place.members[step]
        return place


class Document(NamedTuple):
    place: Place
    value: object


def plain_value(text: str) -> object:
    """What a scalar with no quotes means to kubectl. Unlike in PyYAML, y and 1e3 are not text, and 12:30 is."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text if text[0] == "." and not re.fullmatch(r"\.([0-9]_?)*[0-9]", text) else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= number < (2**63 if digits[0] == "+" else 2**64):
            return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def _number(value: float) -> float:
    """Go writes 1.0 as 1, and reads an integer of more than 64 bits as a float."""
    if not math.isfinite(value):
        raise ValueError("JSON has no infinity and no NaN; put it in quotes if it is text")
    return int(value) if -(2**63) <= value < 2**63 and value == int(value) else float(value)


def _scalar(event: yaml.ScalarEvent) -> object:
    text: str = event.value.replace(_BACKSLASH, "" if event.style == '"' else "\\")
    if event.tag is None:
        return text if event.style else plain_value(text)
    tag = event.tag.removeprefix(_TAG) if event.tag.startswith(_TAG) else ""
    if tag == "binary":
        with suppress(ValueError):
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
    elif tag not in _TYPES:
        return text
    elif type(value := plain_value(text)) in _TYPES[tag]:
        return value
    raise ValueError(f"{quoted(text)} is not a valid !!{tag}")


def _key(value: object) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError("a key must be text; if it is, put it in quotes")
    return value if isinstance(value, str) else json.dumps(value)


class _Node(NamedTuple):
    value: object
    size: int
    """The approximate length of the value as JSON."""
    height: int
    place: Place


class _Yaml:
    """Works from libyaml's events, so that it can stop at a limit before it has built anything large."""

    def __init__(self, content: bytes, first_line: int) -> None:
        self._events = yaml.parse(content, yaml.CBaseLoader)
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0
        self.line = self._first_line = first_line

    def _next(self) -> Any:
        event: Any = next(self._events)
        self.line = event.start_mark.line + self._first_line
        return event

    def documents(self) -> list[Document]:
        found = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                node = self._node(event, 0)
                found.append(Document(node.place, node.value))
        return found

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            node = _Node(_number(cast(float, value)) if is_number else value, len(event.value) + 3, 0, Place(self.line))
        elif depth == MAX_DEPTH:
            raise too_deep()
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(depth + 1)
        else:
            node = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, depth: int) -> _Node:
        node = self._anchors.get(name)
        if node is None:
            raise ValueError(f"the alias {quoted(name)} comes before the end of any anchor of that name")
        self._aliased += node.size
        if self._aliased > MAX_ALIAS_BYTES:
            raise ValueError(f"its aliases expand to more than {MAX_ALIAS_BYTES // MIB} MiB")
        if depth + node.height > MAX_DEPTH:
            raise too_deep()
        return node

    def _sequence(self, depth: int) -> _Node:
        values: list[object] = []
        places: dict[str | int, Place] = {}
        size, height, line = 3, 0, self.line
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            item = self._node(event, depth)
            places[len(values)] = item.place
            values.append(item.value)
            size, height = size + item.size, max(height, item.height)
        return _Node(values, size, height + 1, Place(line, places))

    def _mapping(self, depth: int) -> _Node:
        """The later of two equal keys wins, even if it comes from a merge."""
        values: Json = {}
        places: dict[str | int, Place] = {}
        key_lines: dict[str, int] = {}
        size, height, line = 3, 0, self.line
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._node(event, depth)
            name, key_line = _key(key.value), self.line
            item = self._node(self._next(), depth)
            if name == "<<" and isinstance(event, yaml.ScalarEvent) and _may_merge(event):
                for merged, place in _to_merge(item):
                    values |= merged
                    places |= place.members
            else:
                values[name], places[name] = item.value, Place(key_line, item.place.members, key_lines.get(name))
                key_lines[name] = key_line
            size, height = size + key.size + item.size, max(height, item.height)
        return _Node(values, size, height + 1, Place(line, places))


def _may_merge(key: yaml.ScalarEvent) -> bool:
    return key.tag == f"{_TAG}merge" if key.tag else not key.style


def _to_merge(node: _Node) -> list[tuple[Json, Place]]:
    """The first mapping of a list wins, so it comes last."""
    found: list[tuple[Any, Place]] = [(node.value, node.place)]
    if isinstance(node.value, list):
        found = list(zip(node.value, node.place.members.values(), strict=True))
    if not all(isinstance(each, dict) for each, _ in found):
        raise ValueError("<< takes a mapping, or a list of mappings")
    return found[::-1]


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> BadDocument:
    """Quotes the character, since it is often invisible. Does not quote the line, which may hold a secret."""
    mark, opened = error.problem_mark, error.context_mark
    assert mark
    line = b"".join(content.splitlines()[mark.line : mark.line + 1]).decode()
    at = f", at {character!r}" if (character := line[mark.column : mark.column + 1]) else ""
    start = f", {error.context} from line {opened.line + 1}" if opened and opened.line != mark.line else ""
    return BadDocument(mark.line + 1, f"{error.problem}{at}{start}")


def _yaml_documents(text: str) -> list[Document]:
    # kubectl adds a missing final newline, which changes the value of a block scalar.
    text = _SEPARATOR.sub("---\n", text if text.endswith("\n") else text + "\n")
    content = "\\\\".join(part.replace("\\'", f"{_BACKSLASH}'") for part in text.split("\\\\")).encode()
    reader = _Yaml(content, first_line=1)
    try:
        return reader.documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, content) from None
    except yaml.reader.ReaderError as error:
        raise BadDocument(content.count(b"\n", 0, error.position) + 1, error.reason) from None
    except ValueError as error:
        raise BadDocument(reader.line, error) from None


def _json_number(text: str) -> float:
    return _number(int(text) if re.fullmatch(r"-?[0-9]{1,19}", text) else float(text))


_JSON = json.JSONDecoder(parse_int=_json_number, parse_float=_json_number, parse_constant=_json_number)


def _json_place(text: str, line: int) -> Place:
    """Python's JSON reader gives no lines. The YAML reader refuses some JSON, which then has only its first line."""
    try:
        return _Yaml(_ESCAPED_SURROGATE.sub(r"\\ufffd", text).encode(), line).documents()[0].place
    except (yaml.YAMLError, ValueError):
        return Place(line)


def _json_documents(text: str) -> list[Document]:
    """One value after another, as jq writes them."""
    found: list[Document] = []
    line, start, end = 1, 0, 0
    while first := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, first.start()), first.start()
        value, end = _JSON.raw_decode(text, start)
        members(value, MAX_DEPTH)
        found.append(Document(_json_place(text[start:end], line), value))
    return found


def decode(content: bytes | str) -> list[Document]:
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"is larger than {MAX_FILE_BYTES // MIB} MiB")
    if isinstance(content, bytes):
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        content = content.decode("utf-16" if wide else "utf-8", "replace")
    text = valid_unicode(content).removeprefix("\ufeff")
    try:
        documents = _json_documents(text)
    except (ValueError, RecursionError):
        # Almost all JSON is also YAML, so the YAML reader reports where a mistake in JSON is.
        documents = _yaml_documents(text)
    # Copy the values, so that aliases share no objects. Half of a surrogate pair becomes U+FFFD, as it does in Go.
    return [Document(at, json.loads(valid_unicode(json.dumps(each, ensure_ascii=False)))) for at, each in documents]
