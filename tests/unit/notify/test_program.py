"""The real program, as a process, against real receivers on loopback."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from jobgate.protocol.reports import RESULT_PREFIX, JobResult
from tests.support.certificates import issue_certificate
from tests.support.kube import eventually
from tests.support.loopback import server_tls
from tests.support.receivers import http_receiver, smtp_receiver
from tests.unit.notify.builders import context, event

MAIL = "from=hush-from@example.test&to=hush-to@example.test"
FAILED = context(event())


class Pod:
    """Every private part of a URL in these tests is on loopback, or has the word hush."""

    def __init__(self, root):
        self.root = root
        for folder in ("jobgate/work", "notify/secret", "dev"):
            (root / folder).mkdir(parents=True)

    def start(self, *urls, retry_for="0s", given=FAILED, **keys):
        for key, value in (keys | ({"url": "\n".join(urls)} if urls else {})).items():
            (self.root / "notify/secret" / key).write_text(value)
        (self.root / "jobgate/context.json").write_text(given.model_dump_json(exclude_none=True))
        settings = {"JOBGATE_NOTIFY": json.dumps({"secret": "chat", "retryFor": retry_for})}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "jobgate.notify", self.root],
            env=settings | {"HOME": str(self.root)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return self

    def result(self, *receivers):
        self.log = self.process.communicate(timeout=60)[0]
        ending = (self.root / "dev/termination-log").read_text()
        for private in ("hush", "127.0.0.1", "localhost", *(str(each.port) for each in receivers)):
            assert private not in (self.log + ending).lower()
        result = JobResult.model_validate_json(ending.removeprefix(RESULT_PREFIX))
        assert (self.process.returncode, self.log.splitlines()[-1]) == (result.result == "Failed", result.message)
        return result


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.process.kill()
    pod.process.wait()


@contextmanager
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def test_each_url_gets_the_message_once_although_others_need_another_try(pod):
    refusals = {"b@example.test": [451]}
    with http_receiver() as sound, http_receiver(503) as shaky, smtp_receiver(refusals, "hush-pw") as mail:
        pod.start(
            f"\ufeffjson://{sound.address}/hush\r",
            "",
            f"http://{shaky.address}/hush",
            f"mailto://hush:hush-pw@{mail.address}?from=hush@example.test&to=a@example.test,b@example.test\n",
            retry_for="1m",
        )
        result = pod.result(sound, shaky, mail)
    assert result == JobResult(
        result="Succeeded", message="sent 1 event to line 1 (JSON), line 3 (webhook), line 4 (mail)"
    )
    assert (len(sound.requests), [each.status for each in shaky.requests]) == (1, [503, 200])
    assert mail.recipients == ["a@example.test", "b@example.test"]
    assert "line 3 (webhook): HTTP 503 Service Unavailable; trying again in 1s" in pod.log
    (sent,) = sound.accepted
    assert (sent["title"], sent["type"]) == ("shop/export failed", "failure")
    assert "disk full\njobgate logs export-x1 -n shop" in sent["message"]
    assert mail.mails[0]["Subject"] == sent["title"]
    assert mail.mails[0].get_content().splitlines() == sent["message"].splitlines()


def test_the_run_fails_with_each_cause_when_the_time_is_over(pod):
    with http_receiver() as sound, http_receiver(status=404) as gone, closed_port() as closed:
        urls = [f"json://hush:hush@{each}/hush?-token=hush&optional=yes" for each in (gone.address, closed)]
        pod.start(*urls, "hush://hush", f"json://{sound.address}/hush", retry_for="1s")
        result = pod.result(sound, gone)
    assert (result.result, len(gone.requests), len(sound.requests)) == ("Failed", 2, 1)
    assert result.message == (
        "could not send to a URL in the Secret chat: line 1 (JSON): HTTP 404 Not Found (2 tries); "
        "line 2 (JSON): connection refused (2 tries); line 3: Apprise knows no service with this URL's scheme. "
        "Sent to line 4 (JSON)"
    )


def test_no_failure_shows_any_part_of_a_url(pod, tmp_path):
    issue_certificate(tmp_path)
    with (
        http_receiver(status=500) as broken,
        http_receiver(status=302) as moved,
        http_receiver(status=None) as silent,
        http_receiver(status=403, tls=server_tls(tmp_path)) as secure,
        smtp_receiver({"hush-to@example.test": [550]}, "other") as mail,
        closed_port() as closed,
    ):
        causes = {
            f"http://hush:hush@{broken.address}/hush?hush": "HTTP 500 Internal Server Error",
            f"http://{moved.address}/hush": "HTTP 302 Found",
            f"json://{moved.address}/hush": "HTTP 302 Found",
            f"http://{closed}/hush": "connection refused",
            f"json://{silent.address}/hush?rto=0.2": "timed out",
            f"jsons://{mail.address}/hush": "the TLS connection failed",
            f"https://{secure.address}/hush": "the server's certificate is not trusted",
            f"jsons://{secure.address}/hush": "the server's certificate is not trusted",
            # urllib3 warns of this one, and names the host.
            f"jsons://{secure.address}/hush?verify=no": "HTTP 403 Forbidden",
            f"mailto://{mail.address}?{MAIL}": "SMTP 550, a recipient was refused",
            f"mailto://hush:hush@{mail.address}?{MAIL}": "SMTP 535, the login was refused",
            f"mailtos://hush:hush@{mail.address}?{MAIL}": "the mail server does not offer STARTTLS",
            f"mailto://{closed}?{MAIL}": "connection refused",
            f"json://{closed}/hush?method=hush": "it is not a valid Apprise URL for JSON",
            "hush": "it is not a URL",
        }
        assert pod.start(*causes).result(broken, moved, silent, secure, mail).result == "Failed"
    for number, cause in enumerate(causes.values(), 1):
        (line,) = [each for each in pod.log.splitlines() if each.startswith((f"line {number} ", f"line {number}:"))]
        assert f": {cause}" in line
    assert [each.path for each in moved.requests] == ["/hush", "/hush"]


def test_a_manual_run_sends_a_test_message_and_the_secrets_authority_is_trusted(pod, tmp_path):
    issue_certificate(tmp_path)
    with http_receiver(tls=server_tls(tmp_path)) as web, smtp_receiver(tls=server_tls(tmp_path)) as mail:
        urls = [f"{scheme}://localhost:{web.port}/hush" for scheme in ("https", "jsons")]
        authority = {"ca.crt": (tmp_path / "ca.crt").read_text()}
        pod.start(*urls, f"mailtos://localhost:{mail.port}?{MAIL}", given=context(), **authority)
        assert pod.result(web, mail).message.startswith("sent a test message to line 1")
    titles = [*(each["title"] for each in web.accepted), mail.mails[0]["Subject"]]
    assert titles == ["shop/tell: test message from jobgate"] * 3


def test_sigterm_ends_it_while_one_url_waits_to_retry_and_another_for_its_answer(pod):
    with http_receiver(status=503) as broken, http_receiver(status=None) as silent:
        pod.start(f"json://{broken.address}/hush", f"json://{silent.address}/hush", retry_for="1h")
        assert "trying again" in pod.process.stdout.readline()
        eventually(lambda: silent.requests)
        pod.process.terminate()
        result = pod.result(broken, silent)
    assert "line 1 (JSON): HTTP 503" in result.message and "line 2 (JSON): no answer" in result.message
    assert "the pod was told to stop" in pod.log


def test_a_missing_key_fails_at_once(pod):
    result = pod.start(retry_for="1h", webhook="hush").result()
    assert result == JobResult(result="Failed", message="the Secret chat has no key url. Its keys are: webhook")


def test_an_unexpected_error_is_shown_without_its_text(pod):
    (pod.root / "notify/secret/url").mkdir()
    assert pod.start().result().message == "the notify program failed with IsADirectoryError"
    assert "in read_urls" in pod.log and "Is a directory" not in pod.log
