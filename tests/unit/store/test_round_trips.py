"""Whatever a model accepts can be stored and read back."""

import json
import random
from datetime import UTC, timedelta

import bson
import pytest
from pydantic import ValidationError

from jobgate.core.model.records import Outcome, Run
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.protocol.reports import JobResult, Update
from jobgate.resources.base import Model, describe_errors
from jobgate.resources.definition import JobSpec, Retry
from jobgate.store.sqlite import SqliteStore
from tests.contracts.round_trips import RoundTripContract
from tests.support.hostile import SCALE, accepted, full_name, models, nested
from tests.unit.builders import NOW, draft, job, template

AS_THE_STORE_READS = bson.CodecOptions(tz_aware=True, tzinfo=UTC)


def packed(value, dumped):
    """The dump as the store would write it: an object with no schema, such as a pod template, becomes JSON text."""
    if isinstance(value, Model):
        return {
            field.alias: json.dumps(dumped[field.alias]).encode()
            if "dict[str, typing.Any]" in str(field.annotation)
            else packed(getattr(value, name), dumped[field.alias])
            for name, field in type(value).model_fields.items()
            if not field.exclude
        }
    if isinstance(value, list):
        return list(map(packed, value, dumped))
    return dumped


def unpacked(value):
    if isinstance(value, dict):
        return {key: unpacked(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(unpacked, value))
    return json.loads(value) if isinstance(value, bytes) else value


def test_the_search_finds_the_models_of_every_layer():
    assert {"core.model.records.Run", "protocol.workers.Claim", "server.runs.Search", "client.views.JobView"} <= set(
        map(full_name, models())
    )


@pytest.mark.parametrize("model", models(), ids=full_name)
def test_whatever_is_accepted_reads_back_from_json_and_bson(model):
    for seed in range(20 * SCALE):
        value = accepted(model, random.Random(seed))
        assert model.model_validate_json(value.model_dump_json()) == value
        assert model.model_validate(json.loads(json.dumps(value.to_json(), allow_nan=False))) == value
        document = bson.decode(bson.encode(packed(value, value.model_dump())), AS_THE_STORE_READS)
        assert model.model_validate(unpacked(document)) == value


class TestSqlite(RoundTripContract):
    @pytest.fixture
    async def store(self):
        yield (store := SqliteStore(":memory:"))
        await store.close()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"labels": {"a\0": ""}}, "must not contain a NUL character"),
        ({"name": "\udcff"}, "name: is not valid Unicode"),
        ({"sequence": 2**63}, "sequence: Input should be less than or equal to 9223372036854775807"),
        ({"definition": {"template": {"a": float("nan")}}}, "definition.template: has a number that JSON cannot hold"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(fields, cause):
    with pytest.raises(ValidationError) as refusal:
        Run.model_validate(draft().model_dump() | fields)
    assert cause in describe_errors(refusal.value)


def test_what_a_job_says_is_cleaned_and_kept():
    said, kept = "caf\udce9 \0 😀", "caf\ufffd \0 😀"
    assert Update(message=said, result=said, log=[said]) == Update(message=kept, result=kept, log=[kept])
    assert JobResult(result="Failed", message=said).message == kept
    assert Outcome(phase="Failed", reason="Error", message=said).message == kept


async def test_a_ledger_opens_whatever_ids_an_earlier_version_took():
    holder, store = Grant.of(draft("a\0b"), 1, 7, NOW), SqliteStore(":memory:")
    ledger = Ledger(version="v").but(holders={holder.key: holder})
    await store.commit_ledger(ledger, None)
    assert await store.read_ledger() == ledger
    await store.close()


def test_a_duration_is_in_memory_what_it_is_in_the_store():
    assert Retry(delay=timedelta(seconds=1.5)).delay == timedelta(seconds=1)


def test_a_template_may_be_64_levels_deep_and_no_deeper():
    assert job(template=template() | {"deep": nested(63)}).problem is None
    for depth in (64, 100_000):
        refused = job(template=template() | {"deep": nested(depth)})
        assert refused.problem == "spec.template: is nested more than 64 levels deep"


def test_a_template_keeps_what_the_api_server_takes():
    odd = template() | {"$set": {"a.b\0": 10**20}, "long": "x" * 3 * 2**20}
    assert JobSpec.model_validate_json(JobSpec(template=odd).model_dump_json()).template == odd
