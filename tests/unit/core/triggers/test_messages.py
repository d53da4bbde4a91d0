import json
import random
from itertools import pairwise

import pytest

from jobgate.core.triggers import messages
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.messages import Publication
from tests.unit.triggers import HOUR, T0, job

KIB = 1024


def store(*bodies, namespace="shop", topic="orders", request="one", order=100, **options):
    new = [body if isinstance(body, dict) else {"body": body} for body in bodies]
    return messages.to_store(Publication(messages=new, **options), namespace, topic, request, order, T0)


def test_messages_keep_their_order_and_wait_out_their_delay():
    stored = store("b", "a", "a", "", delay="1h")
    assert [each.body for each in sorted(stored, key=lambda each: each.order)] == ["b", "a", "a", ""]
    assert {each.due_at for each in stored} == {T0 + HOUR}


def test_the_first_message_with_a_key_wins():
    assert [each.body for each in store({"body": "a", "key": "k"}, {"body": "b", "key": "k"})] == ["a"]


@pytest.mark.parametrize(
    ("key", "first", "second", "same"),
    [
        ("k", {}, {"request": "two"}, True),
        ("k", {}, {"topic": "other"}, False),
        ("k", {}, {"namespace": "other"}, False),
        (None, {}, {"request": "two"}, False),
        (None, {"request_id": "r"}, {"request_id": "r", "request": "two"}, True),
        (None, {"request_id": "r"}, {"request_id": "s"}, False),
    ],
)
def test_which_messages_count_as_one(key, first, second, same):
    (one,), (other,) = (store({"body": "a", "key": key}, **options) for options in (first, second))
    assert (one.id == other.id) == same


@pytest.mark.parametrize(("character", "size"), [("x", 1), ("é", 2), ('"', 2), ("😀", 4)])
def test_the_limit_is_64_kib_of_json(character, size):
    largest = character * (64 * KIB // size)
    assert store(largest)[0].body == largest
    with pytest.raises(OverLimit, match=r"message 2 takes 65537 bytes.*none was stored"):
        store("small", largest + "x")


@pytest.mark.parametrize(("count", "sizes"), [(0, []), (3, [3]), (7, [3, 3, 1])])
def test_batch_size(count, sizes):
    assert [len(batch) for batch in messages.pack(store(*"x" * count), 3)] == sizes


@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_every_message_in_order_and_are_as_full_as_fits(seed):
    rng = random.Random(seed)
    due = store(*(rng.choice("xé\n\0") * rng.choice([0, 10, 5000, 10_000]) for _ in range(80)))
    batch_size = rng.choice([8, 1000])
    batches = list(messages.pack(due, batch_size))

    def size(batch):
        carried = [each.to_json() for each in messages.batch_run(job(), batch, T0).messages]
        return len(json.dumps(carried, ensure_ascii=False).encode())

    assert [each for batch in batches for each in batch] == due
    assert all(len(batch) <= batch_size and size(batch) <= 128 * KIB for batch in batches)
    assert all(len(one) == batch_size or size([*one, other[0]]) > 128 * KIB for one, other in pairwise(batches))


def test_a_batch_keeps_its_id_when_cut_again_but_a_key_used_again_gets_a_new_one():
    keyed = {"body": "a", "key": "k"}
    first = messages.batch_run(job(), store(keyed), T0)
    assert messages.batch_run(job(), store(keyed, "b"), T0 + HOUR).id == first.id
    assert messages.batch_run(job(), store(keyed, order=200), T0).id != first.id
