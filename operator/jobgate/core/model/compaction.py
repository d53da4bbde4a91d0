"""Saves memory in the models of which the operator keeps one for each job. They are frozen, so they can share parts."""

import functools
from typing import TypeVar
from weakref import WeakValueDictionary

from jobgate.resources.base import Model
from jobgate.resources.definition import History, Retry, Timeouts

M = TypeVar("M", bound=Model)

# Every job has these, and most jobs have the same values in them.
_OFTEN_EQUAL = (History, Retry, Timeouts)
_parts: WeakValueDictionary[object, Model] = WeakValueDictionary()


@functools.lru_cache(1024)
def _shared(fields: frozenset[str]) -> set[str]:
    return set(fields)


def compacted(model: M) -> M:
    """Returns the same model, with the same values."""
    # pydantic's set of the fields that were given is larger than their values. A copy gets a set of its own.
    object.__setattr__(model, "__pydantic_fields_set__", _shared(frozenset(model.model_fields_set)))
    values = vars(model)
    for name, value in values.items():
        if type(value) in _OFTEN_EQUAL:
            values[name] = _parts.setdefault((frozenset(value.model_fields_set), repr(vars(value))), value)
        elif Model in type(value).__mro__:  # isinstance is slow for pydantic's classes.
            compacted(value)
    return model
