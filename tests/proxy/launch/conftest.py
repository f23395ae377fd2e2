import json

import pytest

from foldline.proxy.launch import claude, codex, gemini, qwen
from foldline.proxy.launch.invocation import Invocation


@pytest.fixture
def invocation(tmp_path, monkeypatch):
    """Its `via` only marks a URL, so no test connects to the upstream that it checks."""
    monkeypatch.setattr(claude, "MANAGED", tmp_path / "managed")
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "system.toml")
    monkeypatch.setattr(qwen, "SYSTEM", str(tmp_path / "system/settings.json"))
    monkeypatch.setattr(gemini, "SYSTEM", str(tmp_path / "system/settings.json"))
    folders = [tmp_path / name for name in ("work", "home", "scratch")]
    for folder in folders:
        folder.mkdir()

    def make(*args, upstream=None, **env):
        program = str(tmp_path / "agent")
        return Invocation(program, list(args), env, *folders, "via {}".format, upstream)

    return make


@pytest.fixture
def save(tmp_path):
    """Writes a file as Notepad would: with a byte-order mark and CRLF."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return path

    return write


@pytest.fixture
def answers(tmp_path):
    """Makes the agent a shell script, for when it is asked about its set-up."""

    def write(script):
        (tmp_path / "agent").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "agent").chmod(0o700)

    return write
