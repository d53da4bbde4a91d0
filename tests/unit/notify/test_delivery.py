import errno
import socket

import pytest

from jobgate.notify.causes import cause_of
from jobgate.notify.delivery import pauses


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, []), (5, [1, 2, 2]), (300, [1, 2, 4, 8, 16, 32, 60, 60, 60, 57])]
)
def test_pauses_grow_and_the_last_try_comes_at_the_end(seconds, expected):
    waited = []
    for pause in pauses(lambda: seconds - sum(waited)):
        waited.append(pause)
    assert waited == expected


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (socket.gaierror(-2, "hush"), "the host name was not found"),
        (OSError(errno.ENETUNREACH, "hush"), "no route to the host"),
        (ConnectionResetError("hush"), "the server closed the connection"),
        (ValueError("hush"), "error RuntimeError"),
    ],
)
def test_a_cause_comes_from_the_type_of_an_error_and_not_its_text(inner, cause):
    error = RuntimeError("hush")
    error.__cause__ = inner
    assert cause_of(error) == cause
