import secrets
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from jobgate.console.hosted.gate import local_url
from jobgate.console.hosted.sessions import MOST_PER_PERSON, SignedIn, decode, encode, with_session
from jobgate.protocol.people import ConsoleUser
from tests.unit.console.hosted.builders import CONSOLE, settings


def session(name):
    return SignedIn(person=ConsoleUser(name=name), since=datetime(2027, 1, 1, tzinfo=UTC))


def test_a_person_pushes_out_only_their_own_sessions():
    table = {"bob": session("bob")}
    for number in range(MOST_PER_PERSON + 2):
        table = with_session(table, str(number), session("ann"))
    assert list(table) == ["bob", *map(str, range(2, MOST_PER_PERSON + 2))]


def test_a_full_secret_keeps_the_newest_sessions():
    table = {secrets.token_hex(32): session(f"user-{number}") for number in range(100)}
    assert decode(encode(table)) == table
    kept = list(decode(encode(table, max_bytes=2000)))
    assert 0 < len(kept) < 100 and kept == list(table)[-len(kept) :]


@pytest.mark.parametrize("text", [None, "", "not base64", "aGVsbG8="])
def test_unreadable_sessions_have_ended(text):
    assert decode(text) == {}


@pytest.mark.parametrize("wanted", ["//example.com", "/\\example.com", "/\t/example.com", "https://a", "/auth/x", ""])
def test_a_sign_in_leads_back_only_to_a_page_of_the_console(wanted):
    assert local_url(wanted) == "/"
    assert local_url("/jobs/shop/backup?key=a%20b") == "/jobs/shop/backup?key=a%20b"


@pytest.mark.parametrize("typed", [f"{CONSOLE}/", f" {CONSOLE}:443\n", "https://Jobs.Example.com"])
def test_the_url_is_read_as_a_browser_writes_its_origin(typed):
    assert settings(console_url=typed).console_url == CONSOLE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"console_url": f"{CONSOLE}/jobs"}, "no path"),
        ({"console_url": "jobs.example.com"}, "a URL such as"),
        ({"console_url": "http://jobs.example.com"}, "https://"),
        ({"oidc_issuer_url": "http://id.example.com"}, "https://"),
    ],
)
def test_a_wrong_url_is_refused(change, cause):
    with pytest.raises(ValidationError, match=cause):
        settings(**change)
