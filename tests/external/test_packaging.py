"""Installed outside the checkout, foldline does its main job with all of its files."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from bench.processes import Process
from tests.support.agent import Agent
from tests.support.script import Answer, Call

pytestmark = [pytest.mark.external, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
TOKEN = "a-token-for-this-test"


def run(*command, **options):
    subprocess.run(command, check=True, **options)


@pytest.fixture
def environment(tmp_path, monkeypatch):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    monkeypatch.setenv("FOLDLINE_ADMIN_TOKEN", TOKEN)
    monkeypatch.setenv("FOLDLINE_FOLD__TRIGGER_TOKENS", "20000")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "venv"


async def main_job(server, upstream, clients):
    upstream.window = 40_000
    agent = Agent(clients, server.url, headers={"X-Foldline-Window": "40000"})
    await agent.work(60)
    upstream.queue(Answer(calls=[Call("search_context", {"query": "secret_2"})]), "Found.")
    await agent.say("Look for it.")
    assert "f2_0" in upstream.requests[-1].results[0]
    assert upstream.role_calls and not upstream.rejections("overflow")
    session, headers = (
        agent.heard.headers["X-Foldline-Session"],
        {"Authorization": f"Bearer {TOKEN}"},
    )
    async with aiohttp.request("GET", f"{server.url}/ui", headers=headers) as page:
        assert session in await page.text()


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_copy_does_the_main_job(
    source, environment, upstream, clients, tmp_path
):
    if source == "wheel":
        run(UV, "build", "-q", "--wheel", "-o", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(UV, "pip", "install", "-q", "-p", environment, "-c", ROOT / "constraints.txt", package)
    (installed,) = environment.glob("lib/*/site-packages")
    assert (installed / "foldline" / "py.typed").exists()
    assert not any((installed / name).exists() for name in ("proxy", "storage", "engines"))
    serve = ["foldline", "serve", "--port", "{port}", "--upstream", f"{upstream.url}/v1"]
    async with Process([environment / "bin" / serve[0], *serve[1:], "--db", "log.db"]) as server:
        await main_job(server, upstream, clients)


async def test_the_dockerfiles_commands_install_start_and_check_it(
    environment, upstream, clients, tmp_path, monkeypatch
):
    """No Docker engine is used, so the image's user and volume are not exercised."""
    run(UV, "pip", "install", "-q", "-p", environment, "pip")
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    steps = [line.split(" ", 1) for line in lines if line]
    given = dict(steps)
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    settings = dict(pair.split("=") for pair in given["ENV"].split()) | {
        "PIP_COMPILE": "false",  # most modules are never imported
        "FOLDLINE_HOST": "127.0.0.1",
        "FOLDLINE_DB": str(tmp_path / "data" / "log.db"),
        "FOLDLINE_UPSTREAM": f"{upstream.url}/v1",
        "TIKTOKEN_CACHE_DIR": str(ROOT.parent / "shared" / "yardstick" / "tiktoken"),
    }
    server = Process(json.loads(given["ENTRYPOINT"]) + json.loads(given["CMD"]))
    for name, value in {**settings, "FOLDLINE_PORT": str(server.port)}.items():
        monkeypatch.setenv(name, value)
    for kind, command in steps:
        if kind == "RUN" and not command.startswith("useradd"):
            run("sh", "-c", command)
    assert shutil.which("foldline") == str(environment / "bin" / "foldline")
    check = ["sh", "-c", given["HEALTHCHECK"].removeprefix("CMD ")]
    assert subprocess.run(check, capture_output=True).returncode != 0
    async with server:
        await asyncio.to_thread(run, *check)
        await main_job(server, upstream, clients)
