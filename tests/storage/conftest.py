import pytest

from foldline.storage.opening import open_store


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "foldline.db")
    return request.getfixturevalue("postgres_database")


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    async def open_one(location):
        stores.append(await open_store(str(location)))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture
async def store(opened, location):
    return await opened(location)
