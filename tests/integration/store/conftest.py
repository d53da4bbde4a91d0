import secrets

import pytest
from pymongo import MongoClient

from jobgate.store.mongo import MongoStore


@pytest.fixture(scope="module")
def reused_database(cluster):
    """Making the collections and indexes takes longer than most of these tests."""
    with MongoClient(cluster.mongodb_uri) as client:
        database = client[f"store-{secrets.token_hex(4)}"]
        yield database
        client.drop_database(database)


@pytest.fixture
async def mongo_store(cluster, reused_database):
    for each in list(reused_database.list_collections()):
        if each["options"]:  # A test has added a validator, or the profiler's collection.
            reused_database.drop_collection(each["name"])
        else:
            reused_database[each["name"]].delete_many({})
    store = MongoStore(cluster.mongodb_uri, reused_database.name, timeout_seconds=60)
    await store.prepare()
    yield store
    await store.close()
