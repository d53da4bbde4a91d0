"""One namespace's input cannot take another's ids, or grow what all of them share."""

from functools import reduce

import pytest
from pydantic import ValidationError

from jobgate.core.executors.pod import adoption
from jobgate.core.run.context import context_of
from jobgate.core.triggers import drafts, messages
from jobgate.protocol.context import RunContext
from jobgate.protocol.messages import NewMessage, Publication
from jobgate.protocol.workers import Identity
from tests.unit.builders import NOW, job, running, template

OWNER = job()
CONTEXT = context_of(running(), running().current)
KEYED = messages.to_store(Publication(messages=[NewMessage(body="", key="k")]), OWNER.meta.namespace, "t", "", 0, NOW)


@pytest.mark.parametrize("claimed", [{"run_id": drafts.run_id(OWNER.meta.key, "tick", NOW)}, {"messages": KEYED}])
def test_a_record_is_rebuilt_only_with_its_own_namespaces_ids(claimed):
    own = CONTEXT.but(namespace=OWNER.meta.namespace, **claimed)
    assert adoption.from_context(own, OWNER.spec, {}, NOW).id == own.run_id
    with pytest.raises(ValueError, match="another namespace"):
        adoption.from_context(own.but(namespace="intruder"), OWNER.spec, {}, NOW)


def test_what_goes_into_the_ledger_is_bounded():
    assert "metadata.labels" in job(labels={f"key-{number}": "v" * 60 for number in range(40)}).problem
    with pytest.raises(ValidationError):
        RunContext.model_validate(CONTEXT.to_json() | {"run": "x" * 64})


def test_a_template_too_deep_to_read_back_is_invalid():
    deep = reduce(lambda inner, _: {"x": inner}, range(210), {})
    assert "nested more than" in job(template=template(unknown=deep)).problem


def test_a_job_listed_twice_counts_once():
    assert Identity(id="abcdefgh", app="", host="", pid=1, started_at=NOW, jobs=["j", "k", "j"], slots=1).jobs == [
        "j",
        "k",
    ]
