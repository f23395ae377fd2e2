"""Fixtures for every test. `tests/support/` documents what they give.

The SDKs take seconds to import, and each test of a real agent starts a pytest of its own. So only
the fixtures that need them import them.
"""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.script import PROTOCOLS
from tests.support.upstream import Upstream

ON_POSTGRES = bool(os.environ.get("FOLDLINE_TEST_POSTGRES"))
SDK_PREFIXES = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """The modules in tests/external import packages that only `.ci/run` installs."""
    unwanted = collection_path.name == "external" and config.option.markexpr == "not external"
    return unwanted or None


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("FOLDLINE_", *SDK_PREFIXES)):
            monkeypatch.delenv(name)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture
async def upstream():
    """Fails the test if a rule was broken. A test that means to break one clears `violations`."""
    async with Upstream() as mock:
        yield mock
    assert not mock.violations


@pytest.fixture
async def clients():
    """For an agent that talks to something else: `Agent(clients, upstream.url, protocol)`."""
    from tests.support.agent import Clients

    shared = Clients()
    yield shared
    await shared.close()


@pytest.fixture
def only_searches_index(monkeypatch):
    """Holds the background indexer back. The index's size varies with the batches it gets."""
    monkeypatch.setattr("foldline.storage.sql.sql_store.UPKEEP_DELAY_SECONDS", 600)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import running_postgres

    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_database(postgres):
    return postgres.emptied_database()


@pytest.fixture
def database(request, tmp_path):
    if ON_POSTGRES:
        return request.getfixturevalue("postgres_database")
    return str(tmp_path / "foldline.db")


@pytest.fixture
async def start_proxy(upstream, clients, database):
    """`await start_proxy(**settings)`. The proxies of one test share `database` unless told."""
    from tests.support.running import RunningProxy

    started = []

    async def start(**changes):
        chosen = {"port": 0, "upstream": f"{upstream.url}/v1", "db": database, **changes}
        started.append(RunningProxy(clients, **chosen))
        return await started[-1].start()

    yield start
    for proxy in started:
        await proxy.stop()
