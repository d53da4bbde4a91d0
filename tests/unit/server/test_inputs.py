"""Whatever a request holds, it gets a result or a clear refusal."""

import json
import logging
import random
from urllib.parse import quote

import pytest
from yarl import URL

from jobgate.protocol.workers import Claim
from jobgate.resources import kinds
from jobgate.server.app import ROUTES
from tests.simulation.history import POD
from tests.support.hostile import SCALE, accepted_fields, mutated, spoiled
from tests.support.serving import served_api, served_console

SHOP = "/v1/namespaces/shop"
PLACES = {"namespace": "shop", "run": "backup-1", "topic": "mail", "worker": "abcdefgh"}
SLICES = {
    "hourly": {"step": "1h"},
    "monthly": {"step": "1mo"},
    "long": {"step": "9999mo"},
    "late": {"step": "99999d", "offset": "99999d"},
    "future": {"step": "9999mo", "start": "9000-12-31T00:00:00Z"},
}


def query_of(fields):
    items = fields.items() if isinstance(fields, dict) else [("", fields)]
    pairs = [(key, each) for key, value in items for each in (value if isinstance(value, list) else [value])]
    return "&".join(
        "=".join(quote(str(part)[:300], safe="", errors="surrogatepass") for part in pair)
        for pair in pairs
        if pair[1] is not None
    )


@pytest.mark.parametrize("route", [each for each in ROUTES if each.input], ids=lambda each: each.path)
async def test_any_input_gets_an_answer(route, caplog):
    rng, statuses = random.Random(0), set()
    async with served_api() as (rig, client):
        for job, given in SLICES.items():
            slices = {"start": "2020-01-31T00:00:00Z", "timeZone": "Pacific/Apia", **given}
            rig.add(kinds.JOB_DEFINITION, job, **POD, slices=slices, suspend=True)
        for _ in range(80 * SCALE):
            fields = accepted_fields(route.input, rng)
            if "epoch" in fields:
                fields["epoch"] = rig.manager.semaphore.epoch.value
            fields = rng.choice([fields, spoiled(fields, rng)])
            if route.input is Claim and isinstance(fields, dict):
                fields["waitSeconds"] = 0
            path = route.path.format(**PLACES, job=rng.choice(list(SLICES)))
            if route.method == "GET":
                sent = query_of(fields)[:7000]
                reply = await client.session.get(URL(f"{client.make_url(path)}?{sent}", encoded=True))
            else:
                sent = json.dumps(fields, default=str, ensure_ascii=rng.random() < 0.5)
                sent = mutated(sent, [*'[]{}":,9', "[" * 5000], rng) if rng.random() < 0.2 else sent
                reply = await client.post(path, data=sent.encode(errors="surrogatepass"))
            assert reply.status < 500, (path, sent[:1000], await reply.text())
            assert reply.status == 200 or 0 < len((await reply.json())["error"]) < 1500
            statuses.add(reply.status)
        for path in ("runs/backup-1", "workers", "topics/mail/messages", *(f"jobs/{job}/coverage" for job in SLICES)):
            assert (await client.get(f"{SHOP}/{path}")).status == 200
    assert 400 in statuses and statuses - {400, 413}
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []


@pytest.mark.parametrize(
    "time", ["0001-01-01T00:00:00+01:00", "9000-12-31T23:59:59-05:00", "9999-12-31T23:59:59-05:00"]
)
async def test_a_time_at_the_edge_of_the_calendar_is_refused(time):
    async with served_api() as (_, client):
        reply = await client.get(f"{SHOP}/runs", params={"since": time})
        assert (reply.status, await reply.json()) == (400, {"error": "since: must lie between the years 1900 and 9000"})


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"messages": [], "delay": "x" * 900_000}, 400, "must be a duration such as 90s"),
        ({"messages": [], "delay": ["x" * 900_000]}, 400, "must be a duration such as 90s"),
        ({"messages": [], "x" * 900_000: 1}, 400, "not permitted"),
        ({"messages": [], "requestId": "x" * 900_000}, 413, "at most 200 characters"),
    ],
    ids=["text", "list", "key", "id"],
)
async def test_a_long_bad_value_is_not_repeated(body, status, words):
    async with served_api() as (_, client):
        reply = await client.post(f"{SHOP}/topics/mail/messages", json=body)
        error = (await reply.json())["error"]
    assert reply.status == status and words in error and len(error) < 200


async def test_a_report_with_broken_characters_is_kept():
    async with served_api() as (rig, client):
        reply = await client.post("/v1/report", data=b'{"progress": 5, "message": "cut \\ud83d", "log": ["caf\xe9"]}')
        (run,) = await rig.store.active_runs()
    assert reply.status == 200
    assert (run.report.progress, run.report.message, run.report.lines[0].text) == (5, "cut \ufffd", "caf\ufffd")


async def test_a_message_with_broken_characters_is_refused():
    async with served_api() as (_, client):
        reply = await client.post(f"{SHOP}/topics/mail/messages", data=b'{"messages": [{"body": "caf\xe9"}]}')
        assert (reply.status, await reply.json()) == (400, {"error": "messages.0.body: is not valid Unicode"})


async def test_a_body_that_is_not_compressed_as_it_says_is_refused():
    async with served_api() as (_, client):
        reply = await client.post("/v1/report", data=b"{} is no gzip", headers={"Content-Encoding": "gzip"})
        assert reply.status == 400 and "Content-Encoding" in (await reply.json())["error"]


async def test_any_form_gets_an_answer_from_the_console():
    rng, form = random.Random(0), "application/x-www-form-urlencoded"
    types = [form, f"{form}; charset=none", "multipart/form-data", "multipart/form-data; boundary=a", "text/plain"]
    async with served_console() as client:
        for _ in range(200 * SCALE):
            # No change makes this a valid plan, so no request gets as far as the cluster.
            body = mutated("id=1&reason=caf%C3%A9&plan=", [*"%&=+;", "%ff", "&" * 2000, "--a\r\n"], rng) + "never"
            headers = {"Content-Type": rng.choice(types)}
            reply = await client.post("/runs/shop/a/rerun", data=body.encode(errors="surrogatepass"), headers=headers)
            assert reply.status == 400 and len((await reply.json())["message"]) < 200
