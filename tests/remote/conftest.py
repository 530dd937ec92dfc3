import pytest

from tests.remote.loopback import Loopback


@pytest.fixture
async def loopback():
    loopback = Loopback()
    yield loopback
    await loopback.close()
