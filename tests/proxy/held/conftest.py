import pytest

from tests.support.holding import WAYS


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def protocol(way):
    return WAYS[way]
