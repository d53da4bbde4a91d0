import json

import pytest

from jobgate.core.model import stored
from jobgate.core.model.bodies import body_of, record_of
from jobgate.core.model.cursors import Backfill
from jobgate.core.model.records import Attempt, PendingMessage, Run
from jobgate.core.model.workers import Worker
from jobgate.core.scheduling.ledger import Grant
from jobgate.protocol.records import RunBody
from jobgate.server import openapi
from jobgate.server.app import ROUTES
from tests.contracts.formats import SAMPLES, without_new_fields
from tests.unit.builders import NOW, running

RELEASED = [
    run
    for sample in SAMPLES
    if sample.name.startswith("format_1")
    for run in json.loads((sample / "contents.json").read_text("utf-8"))["runs"].values()
]


@pytest.mark.parametrize("shown", RELEASED, ids=lambda run: run["name"])
def test_the_api_shows_all_that_the_released_one_did(shown):
    body = body_of(RunBody, stored.read(Run, shown))
    assert without_new_fields(body.to_json(), shown) == shown
    assert without_new_fields(record_of(body).to_json(), shown) == shown


def test_what_only_the_operator_needs_stays_out_of_the_api():
    run = running(delayed_tokens=[7], unschedulable_at=NOW).with_attempt(log_with_lines="main")
    text = body_of(RunBody, run).model_dump_json()
    assert [name for name in ("delayedTokens", "unschedulableAt", "logWithLines") if name in text] == []


def test_no_stored_document_is_a_body():
    documents = {each.__name__ for each in (Run, Attempt, Grant, Worker, PendingMessage, Backfill)}
    schemas = openapi.describe(ROUTES)["components"]["schemas"]
    assert "RunBody" in schemas and documents.isdisjoint(schemas)
