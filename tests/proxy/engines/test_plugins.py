"""Engines from other packages, starting from the one that docs/engines.md shows."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from foldline.proxy.config import ConfigError, load
from foldline.proxy.plugins import GROUP, installed
from tests.support.agent import STATUS_ERRORS
from tests.support.script import Answer, Call

PAGE = (Path(__file__).parents[3] / "docs" / "engines.md").read_text("utf-8")
SHOWN = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
HEADER = "How some earlier messages began."
IMPORTS = "from foldline.engines.plugin import *\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path, for packages to be installed into."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    installed.cache_clear()
    yield folder
    installed.cache_clear()
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def install(site, name, target, source):
    """Leave what an installer would."""
    (site / f"{target.partition(':')[0]}.py").write_text(source)
    info = site / f"foldline_{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: foldline-{name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{GROUP}]\n{name} = {target}\n")
    return info


@pytest.fixture
def headlines(site):
    points = tomllib.loads(SHOWN["toml"])["project"]["entry-points"][GROUP]
    return install(site, "headlines", points["headlines"], SHOWN["python"])


async def use(agent, upstream, name, /, **arguments):
    upstream.queue(Answer(calls=[Call(name, arguments)]))
    await agent.say("Look it up.")
    return upstream.requests[-1].results[0]


def test_the_example_is_short():
    assert len((SHOWN["python"] + SHOWN["toml"]).splitlines()) < 40


@pytest.mark.external
async def test_the_example_installs_as_a_package(site, tmp_path, start_proxy, upstream):
    project = tmp_path / "project"
    project.mkdir()
    (project / "headlines.py").write_text(SHOWN["python"])
    (project / "pyproject.toml").write_text(SHOWN["toml"])
    installer = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    subprocess.run([*installer, "--target", site, project], check=True)
    await (await start_proxy(**yaml.safe_load(SHOWN["yaml"]))).agent().work(8)
    assert HEADER in upstream.requests[-1].text


async def test_its_blocks_are_sent_and_outlive_it(headlines, start_proxy, upstream, protocol):
    proxy = await start_proxy(**yaml.safe_load(SHOWN["yaml"]), window=30_000)
    agent = proxy.agent(protocol)
    await agent.work(8, size=4000)
    assert HEADER in upstream.requests[-1].text
    assert "def f1_50(" not in upstream.requests[-1].text

    (headlines / "entry_points.txt").unlink()
    installed.cache_clear()
    await proxy.restart(engines=["digest"], plugins={})
    assert "def f1_50(" in await use(agent, upstream, "decompress", blockId="b1")
    assert HEADER in upstream.requests[-1].text
    status = await proxy.get("/status")
    (session,) = status["sessions"]
    assert "headlines" in await proxy.get(f"/ui/sessions/{session['id']}?tab=blocks")

    upstream.window = 30_000
    await agent.work(20, size=8000)
    assert not upstream.rejections("overflow")
    assert "in b" in await use(agent, upstream, "search_context", query="f1_50")
    assert not (await proxy.get("/status"))["faults"]


async def test_it_runs_beside_the_default_engines(headlines, start_proxy, upstream):
    engines = ["digest", "fold", "acp", "headlines"]
    proxy = await start_proxy(engines=engines, plugins={"headlines": {"keep": 4}}, window=16_000)
    upstream.window = 16_000
    await proxy.agent().work(20, size=9000)
    assert any(HEADER in request.text for request in upstream.requests)
    assert not upstream.rejections("overflow")
    assert not (await proxy.get("/status"))["faults"]


async def test_a_header_chooses_it_for_one_client(headlines, start_proxy, upstream):
    proxy = await start_proxy(plugins={"headlines": {"keep": 4}})
    await proxy.agent().work(6)
    assert HEADER not in upstream.requests[-1].text
    await proxy.agent(headers={"X-Foldline-Engines": "Headlines"}).work(6, task="Another task.")
    assert HEADER in upstream.requests[-1].text


def test_its_settings_are_read_and_checked_like_any_others(headlines, monkeypatch):
    assert load(plugins={"Headlines": None}).plugins == {"headlines": {}}
    monkeypatch.setenv("FOLDLINE_PLUGINS__HEADLINES__KEEP", "many")
    with pytest.raises(ConfigError, match=r"Bad setting plugins\.headlines\.keep: .*integer"):
        load(engines="headlines")
    with pytest.raises(ConfigError, match=r"plugins\.headlines\.kep\. Choose from: keep"):
        load(plugins={"headlines": {"kep": 1}})
    with pytest.raises(ConfigError, match=r"plugins\.headline: no engine.*continuity, headlines"):
        load(plugins={"headline": {}})


async def test_it_can_offer_a_tool_and_keep_state(site, start_proxy, upstream):
    source = """
class Mine(Plugin):
    def from_start(self, features):
        return True
    def tools(self, features):
        return [tool("count", {"description": "Counts.", "properties": {}}, self.count)]
    def count(self, turn, call):
        yield from ()
        turn.keep_state("mine.count", (turn.latest("mine.count", int) or 0) + 1)
        return f"count {turn.latest('mine.count', int)}"
"""
    install(site, "mine", "mine:Mine", IMPORTS + source)
    proxy = await start_proxy(engines=["mine"])
    agent = proxy.agent()
    assert await use(agent, upstream, "count") == "count 1"
    await proxy.restart()
    assert await use(agent, upstream, "count") == "count 2"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("Mine = 3", "not a subclass"),
        ("class Mine(Plugin): options = Options", "must be an instance"),
        ("class Mine(Plugin):\n def before(self, turn): pass", "`before` must be a generator"),
        ("class Mine(Plugin): needs = ('luck',)", "no engine offers luck"),
        (
            "class Mine(Plugin):\n"
            " def tools(self, features): return [tool('compress', {'description': ''}, print)]",
            "a tool named compress",
        ),
    ],
)
def test_a_broken_one_is_named_with_its_cause(site, body, cause):
    install(site, "mine", "mine:Mine", IMPORTS + body)
    with pytest.raises(ConfigError, match=f"engine mine .*{cause}.*package foldline-mine"):
        load(engines="digest,mine")


async def test_a_broken_one_stops_only_those_who_choose_it(site, start_proxy, caplog):
    install(site, "mine", "mine:Mine", "import absent_library")
    install(site, "digest", "other:Mine", IMPORTS + "class Mine(Plugin): pass")
    proxy = await start_proxy()
    assert "absent_library" in caplog.text and "its name is taken" in caplog.text
    await proxy.agent().work(1)
    with pytest.raises(STATUS_ERRORS, match="absent_library") as refused:
        await proxy.agent(headers={"X-Foldline-Engines": "mine"}).say("Hello.")
    assert refused.value.status_code == 400


@pytest.mark.parametrize(
    "slip",
    [
        "hide(turn, 0, 1, 'mine', 'half done'); 1 / 0",
        "hide(turn, 0, 99, 'mine', 'half done')",
        "turn.rewrite('mine', [turn.cover(turn.add_block('mine', 'half done', 0, 1))] * 2)",
    ],
)
async def test_a_fault_at_work_is_undone_and_reported(site, start_proxy, upstream, slip):
    source = f"class Mine(Plugin):\n def before(self, turn):\n  yield from ()\n  {slip}"
    install(site, "mine", "mine:Mine", IMPORTS + source)
    proxy = await start_proxy(engines=["mine"])
    await proxy.agent().work(2)
    assert "half done" not in upstream.requests[-1].text
    assert "Mine" in str((await proxy.get("/status"))["faults"])
