"""Tells a fault of one document from a fault of MongoDB. Only the second interrupts the semaphore."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bson.errors import InvalidDocument
from pymongo.errors import BulkWriteError, WriteError

from jobgate.protocol.errors import Unstorable

DUPLICATE_KEY = 11000
# The server's codes for a bad value, type, depth, path, field name or size, and for a collection's validator.
_ABOUT_THE_DOCUMENT = {2, 14, 15, 28, 52, 53, 55, 56, 57, 66, 121, 171, 10334, 17419, 17420}


def _refusal(code: int | None) -> Unstorable:
    # Not the server's text, which quotes the document.
    return Unstorable(f"MongoDB refuses it with error {code}")


def write_errors(error: BulkWriteError) -> dict[int, Unstorable | None]:
    """By position, with None where a key was taken. Raises the error if more than single documents failed."""
    details: Mapping[str, Any] = error.details
    codes = {each["index"]: each["code"] for each in details["writeErrors"]}
    if details["writeConcernErrors"] or not set(codes.values()) <= {DUPLICATE_KEY, *_ABOUT_THE_DOCUMENT}:
        raise error
    return {position: None if code == DUPLICATE_KEY else _refusal(code) for position, code in codes.items()}


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (InvalidDocument, OverflowError, UnicodeError, RecursionError) as error:
        raise Unstorable(f"it cannot be encoded for MongoDB: {str(error).partition(' | ')[0][:200]}") from None
    except WriteError as error:
        if error.code in _ABOUT_THE_DOCUMENT:
            raise _refusal(error.code) from None
        raise
