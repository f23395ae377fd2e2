import pytest

from tests.engines.desk import close_desks


@pytest.fixture(scope="session", autouse=True)
def desks():
    yield
    close_desks()
