"""What each service is sent. A plugin with a fixed host is pointed at a receiver on loopback."""

import os
import re
import socket

import pytest
from apprise.plugins import pagerduty
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack

from jobgate.notify.destinations import BadUrl, destination_of
from tests.support.certificates import issue_certificate
from tests.support.loopback import server_tls
from tests.support.receivers import http_receiver, smtp_receiver
from tests.unit.notify.builders import DAY, HOSTILE, context, event, storm

SLACK = "https://hooks.slack.com/services/T0/B0/token"
DISCORD = f"https://discord.com/api/webhooks/1234/{'t' * 64}"
PAGERDUTY = "pagerduty://routing@key"
TEAMS_PATH = "workflows/ab12/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=s-1"
WITH_MARKUP = context(event(message=HOSTILE, key=HOSTILE))
ACTIVE = re.compile(r"@\w|<[!@\w/]|&lt;[!@\w/]|\]\\?\(|\{\\?\{")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """If a new Apprise kept a host somewhere else, the test must fail before any request leaves."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"a request for {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def receiver(monkeypatch):
    with http_receiver() as receiver:
        url = f"http://{receiver.address}"
        monkeypatch.setattr(NotifySlack, "webhook_url", url)
        monkeypatch.setattr(NotifyDiscord, "notify_url", url)
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", url)
        monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
        yield receiver


def sent(receiver, url, given):
    assert destination_of(url, given).send() is None
    (body,) = receiver.accepted
    return body


def test_a_webhook_gets_each_events_link(receiver, monkeypatch):
    monkeypatch.setenv("JOBGATE_CONSOLE_URL", "https://jobs.test")
    body = sent(receiver, f"http://{receiver.address}/hook", context(event(run_id="id-7")))
    assert body["events"][0]["url"] == "https://jobs.test/runs/shop/id-7" in body["text"]


@pytest.mark.parametrize(
    ("url", "service"),
    [
        (SLACK, "Slack"),
        ("slack://T0/B0/token/#ops", "Slack"),
        (DISCORD, "Discord"),
        (f"https://prod-1.westus.logic.azure.com:443/{TEAMS_PATH}", "Teams"),
        (f"https://a1.b2.environment.api.powerplatform.com:443/powerautomate/automations/direct/{TEAMS_PATH}", "Teams"),
        ("mailtos://bot:pw@smtp.example.test?from=bot@example.test&to=a@example.test,b@example.test", "mail"),
        (f"{PAGERDUTY}?click=https://example.test", "PagerDuty"),
        ("HTTPS://example.test/hook", "webhook"),
    ],
)
def test_a_pasted_url_is_recognised(url, service):
    assert destination_of(url, context()).service == service


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("example.test/hook", "is not a URL"),
        ("url: https://example.test", "is not a URL"),
        ("json://a.test, json://b.test", "several URLs"),
        ("https://", "not a valid URL"),
        ("https://a.test:port/", "not a valid URL"),
        ("https://a.test:99999/", "not a valid URL"),
        ("https://a.test/hook # ours", "not a valid URL"),
        ("slak://a/b/c", "knows no service"),
        ("slack://a", "not a valid Apprise URL for Slack"),
        ("mqtt://a.test/topic", "needs a library"),
        ("https://events.pagerduty.com/v2/enqueue", "needs its Apprise URL"),
    ],
)
def test_a_bad_url_is_explained(url, error):
    with pytest.raises(BadUrl, match=error):
        destination_of(url, context())


def test_a_plain_webhook_is_called_exactly_as_written_and_gets_the_events(receiver):
    path = "/a%2Fb/hook?format=x&sig=a%2Bb+c&verify"
    body = sent(receiver, f"http://me:pw@{receiver.address}{path}", WITH_MARKUP)
    assert (receiver.requests[0].path, receiver.requests[0].headers["Authorization"]) == (path, "Basic bWU6cHc=")
    assert (body["severity"], body["namespace"], body["runId"], body["eventCount"]) == ("failure", "shop", "id-1", 1)
    assert (body["events"][0]["message"], body["events"][0]["fromEvent"]) == (HOSTILE, False)
    assert body["text"].startswith("shop/export failed\n") and not ACTIVE.search(body["text"])


def test_json_gets_the_text_unchanged_even_if_the_url_asks_for_emojis(receiver):
    message = sent(receiver, f"json://{receiver.address}?emojis=yes", WITH_MARKUP)["message"]
    assert HOSTILE.split("\r")[0] in message


def test_json_with_renamed_fields_is_taken_for_a_chat(receiver):
    assert not ACTIVE.search(sent(receiver, f"json://{receiver.address}?:message=text", WITH_MARKUP)["text"])


@pytest.mark.parametrize("options", ["", "?format=markdown", "?blocks=yes"])
def test_slack_gets_no_mention_or_link(receiver, options):
    body = sent(receiver, SLACK + options, WITH_MARKUP)
    (attachment,) = body["attachments"]
    text = attachment.get("text") or attachment["blocks"][1]["text"]["text"]
    assert receiver.requests[0].path == "/T0/B0/token"
    assert "&lt;\u200b!channel&gt;" in text and "<" not in text and not ACTIVE.search(text)
    assert "http" not in str(body).replace(repr(text)[1:-1], ""), "it links to an image"


def test_slack_gets_a_command_that_can_be_copied(receiver):
    body = sent(receiver, SLACK, context(event()))
    assert (body["mrkdwn"], body["attachments"][0]["title"]) == (False, "shop/export failed")
    assert body["attachments"][0]["text"].endswith("\njobgate rerun export-x1 -n shop")


@pytest.mark.parametrize("options", ["", "?format=markdown"])
def test_discord_gets_no_mention_link_or_style(receiver, options):
    body = sent(receiver, DISCORD + options, WITH_MARKUP)
    text = body["embeds"][0]["description"] if options else body["content"]
    assert r"\*b\* \|\|s\|\|" in text and not ACTIVE.search(text)
    assert "allow_mentions" not in body


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("given", [WITH_MARKUP, storm()], ids=["markup", "storm"])
def test_teams_gets_escaped_markdown_that_fits(tmp_path, given):
    issue_certificate(tmp_path)
    with http_receiver(status=202, tls=server_tls(tmp_path)) as receiver:
        card = sent(receiver, f"workflows://{receiver.address}/ab12/sig?verify=no", given)["attachments"][0]["content"]
    text = card["body"][-1]["text"]
    assert card["msteams"] == {"width": "full"}, "it mentions someone"
    assert not ACTIVE.search(text) and not re.search(r"(?<!\\)[*<\[]", text)
    assert len(text) <= 1000 and "\n\njobgate logs" in text and text.endswith(r"\-n shop")


@pytest.mark.parametrize("options", ["", "&format=html"])
def test_mail_gets_no_header_or_html_from_a_job(options):
    with smtp_receiver() as receiver:
        url = f"mailto://{receiver.address}?from=a@example.test&to=b@example.test{options}"
        assert destination_of(url, WITH_MARKUP).send() is None
    (mail,) = receiver.mails
    assert (receiver.recipients, mail["Subject"], mail["Bcc"]) == (["b@example.test"], "shop/export failed", None)
    if options:
        assert "&lt;img" in (html := mail.get_body("html").get_content()) and "<img" not in html
    else:
        assert mail.get_content_type() == "text/plain" and HOSTILE.split("\r")[0] in mail.get_content()


def test_a_storm_fits_discord(receiver):
    text = sent(receiver, DISCORD, storm())["content"]
    assert len(text) <= 2000 and text.endswith("jobgate status -n shop")


def test_a_storm_is_one_incident_that_fits_pagerduty(receiver):
    assert destination_of(PAGERDUTY, storm()).send() is None
    opened, resolved = receiver.accepted
    summary = opened["payload"]["summary"]
    assert len(summary) <= 1024 and summary.startswith("shop: 1000 events") and summary.endswith("status -n shop")
    assert (opened["payload"]["severity"], opened["routing_key"]) == ("critical", "routing")
    assert (resolved["event_action"], resolved["dedup_key"]) == ("resolve", "jobgate/shop/old")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (context(), ["trigger tell/id-1"]),
        (context(event()), ["trigger export"]),
        (context(event("Late"), event()), ["trigger export"]),
        (context(event("Recovered")), ["resolve export"]),
        (context(event(), event("Recovered")), ["resolve export"]),
        (context(event("Recovered"), event()), ["trigger export"]),
        (context(event("Recovered"), event(job="b")), ["trigger b", "resolve export"]),
        (context(event("Succeeded")), []),
        (context(event(key="eu"), event("Recovered", key="us")), ["trigger export/Failed"]),
        (context(event("Recovered", slice=DAY)), []),
        (context(event("NoEvidence"), event("Recovered")), ["trigger export/NoEvidence", "resolve export"]),
        (context(*(event(job=each) for each in "abcd")), ["trigger tell/id-1"]),
        (context(event(), total=30), ["trigger tell/id-1"]),
    ],
)
def test_pagerduty_opens_an_incident_for_a_problem_and_resolves_it_at_its_recovery(receiver, given, expected):
    destination = destination_of(PAGERDUTY, given)
    assert (destination.send(), destination.is_wanted) == (None, bool(expected))
    changes = [f"{each['event_action']} {each['dedup_key']}" for each in receiver.accepted]
    assert changes == [each.replace(" ", " jobgate/shop/") for each in expected]


def test_pagerduty_is_not_told_twice_of_one_incident(receiver):
    receiver.statuses = [202, 429]
    destination = destination_of(PAGERDUTY, context(event(job="a"), event(job="b")))
    assert [destination.send(), destination.send()] == ["HTTP 429 Too Many Requests", None]
    assert [each["dedup_key"] for each in receiver.accepted] == ["jobgate/shop/a", "jobgate/shop/b"]


def test_a_pagerduty_url_may_choose_its_own_incident(receiver):
    body = sent(receiver, f"{PAGERDUTY}?action=map&dedup=ours", context(event("Recovered", key="eu")))
    assert (body["event_action"], body["dedup_key"]) == ("resolve", "ours")
