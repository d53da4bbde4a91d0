"""Limits on the size and nesting of input, and on how much of it an error repeats. docs/api.md states them."""

import json
import reprlib
import sys

MIB = 1024 * 1024
MAX_FILE_BYTES = 32 * MIB
# The API server accepts no larger request.
MAX_ALIAS_BYTES = 3 * MIB
# No real pod is nested this deep, and a record with a much deeper one could not be read back.
MAX_TEMPLATE_DEPTH = 64
# The limit for a whole file or request, which has a few more levels around a template.
MAX_DEPTH = 100
MAX_ERROR_LENGTH = 4000
_CONTAINERS = (dict, list)


def shortened(text: str, length: int = 100) -> str:
    """Keeps both ends, since the cause often follows the value."""
    half = (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]}...{text[-half:]}"


def quoted(value: object) -> str:
    """A value as an error shows it."""
    return shortened(repr(value) if isinstance(value, str) else reprlib.repr(value))


def too_deep(depth: int = MAX_DEPTH) -> ValueError:
    return ValueError(f"is nested more than {depth} levels deep")


def members(value: object, depth: int) -> list[object]:
    """The value and everything in it, including keys. It uses no recursion, so deep input cannot overflow the stack."""
    found = [value]
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(depth):
        if not level:
            break
        start = len(found)
        for each in level:
            found += each
            if isinstance(each, dict):
                found += each.values()
        # Visit each container once. Otherwise a few lists that share their members could expand to billions.
        level = list({id(each): each for each in found[start:] if isinstance(each, _CONTAINERS)}.values())
    if level:
        raise too_deep(depth)
    return found


def check_json(value: dict[str, object]) -> dict[str, object]:
    """Checks that an object with no schema, such as a pod template, can be written as JSON and read back unchanged."""
    texts = []
    for each in members(value, MAX_TEMPLATE_DEPTH):
        if isinstance(each, str):
            texts.append(each)
        elif isinstance(each, dict):
            if not all(isinstance(key, str) for key in each):
                raise ValueError("has a key that is not text")
        elif isinstance(each, int | float):
            if not abs(each) <= sys.float_info.max:
                raise ValueError("has a number that JSON cannot hold")
        elif not isinstance(each, list | None):
            raise ValueError(f"has a {type(each).__name__}, which JSON cannot hold")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise ValueError("has text that is not valid Unicode") from None
    return value


def read_json(content: bytes | str) -> object:
    """Keeps text that is not valid Unicode, so that each field of a model can clean it or refuse it."""
    text = content.decode("utf-8-sig", "surrogateescape") if isinstance(content, bytes) else content
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error}") from None
    except ValueError:
        raise ValueError("has a number with too many digits") from None
    members(value, MAX_DEPTH)
    return value
