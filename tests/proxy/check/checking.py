"""Running `foldline check`, and a mock model that can do all that it asks."""

import asyncio
import json
import re

from typer.testing import CliRunner

from foldline.proxy.cli import app
from tests.engines.fold.session import diligent
from tests.support.script import Answer, Call
from tests.support.upstream import MODEL

FACT = re.compile(r"cat is called (\w+ \w+)\.")


def capable(request):
    if request.role:
        return Answer(diligent(request.role, request.last.text))
    thought = f"Thinking at {request.tokens} tokens."
    if request.results:
        found = FACT.search(request.results[0]) if is_asked_for_fact(request) else None
        return Answer(found[1] if found else "done", reasoning=thought)
    if is_asked_for_fact(request) and "search_context" in request.tools:
        return Answer(calls=[Call("search_context", {"query": "keeper cat"})], reasoning=thought)
    if path := re.search(r"Read (\S+)", request.last.text):
        return Answer(calls=[Call("read", {"path": path[1]})], reasoning=thought)
    return Answer("noted", reasoning=thought)


def is_asked_for_fact(request):
    prompts = [said.text for said in request.messages if said.role == "user"]
    return not request.role and "keeper's cat" in prompts[-1]


def is_rewritten(request):
    return "written by a proxy" in request.text


async def check(url, *words, model=MODEL, typed=None):
    """The command has an event loop of its own, so it needs a thread of its own."""
    arguments = ["check", "--upstream", url, "--model", model, *map(str, words)]
    invoke = CliRunner().invoke
    return await asyncio.to_thread(invoke, app, arguments, input=typed, catch_exceptions=False)


class Checked:
    def __init__(self, result):
        self.exit_code = result.exit_code
        self.outcome = json.loads(result.stdout)
        self.findings = {finding["name"]: finding for finding in self.outcome["findings"]}

    def having(self, result):
        return [name for name, found in self.findings.items() if found["result"] == result]

    def words(self, name):
        return f"{self.findings[name]['evidence']} {self.findings[name]['advice']}"


async def checked(url, *words, **options):
    return Checked(await check(url, "--yes", "--json", *words, **options))
