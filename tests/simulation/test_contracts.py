import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from jobgate.core.model.records import FORMAT
from jobgate.store.sqlite import SqliteStore
from tests.contracts.cluster import ClusterContract
from tests.contracts.damage import DamageContract, SqliteByHand
from tests.contracts.formats import SAMPLES, assert_opens_whole
from tests.contracts.store import StoreContract
from tests.simulation.api_server import ApiServer


class TestSqlite(StoreContract, DamageContract):
    @pytest.fixture
    def by_hand(self, store):
        return SqliteByHand(store)

    @pytest.fixture
    async def store(self, tmp_path):
        yield (store := SqliteStore(tmp_path / "jobs.db"))
        await store.close()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
async def test_a_local_file_of_a_released_format_opens_whole(sample, tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as file:
        file.executescript((sample / "local.sql").read_text(encoding="utf-8"))
    await assert_opens_whole(store := SqliteStore(tmp_path / "jobs.db"), sample)
    await store.close()


def test_the_current_format_has_a_sample():
    assert f"format_{FORMAT}" in [each.name for each in SAMPLES]


class TestSimulatedApiServer(ClusterContract):
    @pytest.fixture
    def server(self):
        return ApiServer(lambda: datetime.now(UTC))

    @pytest.fixture
    def namespace(self):
        return "shop"
