import pytest

from tests.telemetry.collector import collecting


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector
