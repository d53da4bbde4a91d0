import pytest

from tests.contracts.round_trips import RoundTripContract


@pytest.mark.parallel
class TestMongo(RoundTripContract):
    @pytest.fixture
    def store(self, mongo_store):
        return mongo_store
