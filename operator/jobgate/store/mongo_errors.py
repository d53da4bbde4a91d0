"""Translates the errors of the MongoDB driver.

If one document is the cause, the error is Unstorable. Any other is StoreUnavailable, which interrupts the semaphore.
"""

import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from bson.errors import InvalidDocument
from pymongo.errors import BulkWriteError, PyMongoError, WriteError

from jobgate.core.ports import Store, StoreUnavailable
from jobgate.protocol.errors import Unstorable
from jobgate.store.mongo_waits import keeping_cancellation

T = TypeVar("T")

DUPLICATE_KEY = 11000
# The server's codes for a bad value, type, depth, path, field name or size, and for a collection's validator.
_DOCUMENT_ERRORS = {2, 14, 15, 28, 52, 53, 55, 56, 57, 66, 121, 171, 10334, 17419, 17420}


def _refusal(code: int | None) -> Unstorable:
    # The server's message is left out, because it quotes the document.
    return Unstorable(f"MongoDB refuses it with error {code}")


def write_errors(error: BulkWriteError) -> dict[int, Unstorable | None]:
    """The error of each failed write by position, or None for a duplicate key. Raises if no document is the cause."""
    codes = {each["index"]: each["code"] for each in error.details["writeErrors"]}
    if error.details["writeConcernErrors"] or not set(codes.values()) <= {DUPLICATE_KEY, *_DOCUMENT_ERRORS}:
        raise error
    return {position: None if code == DUPLICATE_KEY else _refusal(code) for position, code in codes.items()}


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (InvalidDocument, OverflowError, UnicodeError, RecursionError) as error:
        raise Unstorable(f"it cannot be encoded for MongoDB: {str(error).partition(' | ')[0][:200]}") from None
    except WriteError as error:
        if error.code in _DOCUMENT_ERRORS:
            raise _refusal(error.code) from None
        raise


def translated(method: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    @functools.wraps(method)
    async def call(store: Any, /, *args: Any, **kwargs: Any) -> T:
        try:
            with keeping_cancellation(), refusals():
                return await method(store, *args, **kwargs)
        except PyMongoError as error:
            store.on_error()
            # The rest of the message describes the whole topology.
            raise StoreUnavailable(f"MongoDB: {str(error).partition(', Timeout: ')[0][:300]}") from error

    return call


def translate_errors(store: type[T]) -> type[T]:
    """Applies `translated` to every method of the Store interface."""
    for name in vars(Store):
        if not name.startswith("_"):
            setattr(store, name, translated(getattr(store, name)))
    return store
