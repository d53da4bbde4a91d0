from datetime import UTC, datetime

import pytest

from jobgate.store.sqlite import SqliteStore
from tests.contracts.cluster import ClusterContract
from tests.contracts.store import StoreContract
from tests.simulation.api_server import ApiServer


class TestSqlite(StoreContract):
    @pytest.fixture
    async def store(self, tmp_path):
        yield (store := SqliteStore(tmp_path / "jobs.db"))
        await store.close()


class TestSimulatedApiServer(ClusterContract):
    @pytest.fixture
    def server(self):
        return ApiServer(lambda: datetime.now(UTC))

    @pytest.fixture
    def namespace(self):
        return "shop"
