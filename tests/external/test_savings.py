"""The saving that foldline reports, against the mock's bills for real agents."""

import asyncio
import re
import time
from functools import partial
from typing import NamedTuple

import pytest

from foldline.proxy.launch import claude, codex
from foldline.proxy.launch.invocation import Invocation
from foldline.proxy.request.client_limits import client_limit, setup_of
from foldline.proxy.upstream.price_list import listed_prices
from tests.external.offline import offline
from tests.external.real_agents import PlainClaude, PlainCodex
from tests.external.test_agents import SUMMARY, Model, by_name
from tests.support.upstream import Upstream

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

LINE = (
    "line %g of part {} in the listing, which goes on for a good while so that there are few lines"
)
LONG_READ = 290  # lines, nearly the most that Claude Code shows of one command
LONG_READ_TOKENS = 7000
SHORT_READ = 20
# Each task passes the agent's own limit once, and works on with short reads before and after.
TASKS = {
    PlainClaude: [LONG_READ] * 45 + [SHORT_READ] * 25 + [LONG_READ] * 6 + [SHORT_READ] * 4,
    PlainCodex: [LONG_READ] * 30 + [SHORT_READ] * 25 + [LONG_READ] * 3 + [SHORT_READ] * 4,
}
REAL_SUMMARY = f"{SUMMARY} " * 130  # about 2,700 tokens, the median in published sessions


class Run(NamedTuple):
    model: Model
    said: str
    dollars: float


def dollars(requests):
    """At list prices. Claude Code on a subscription asks for its writes to be kept for an hour."""
    total = 0
    for request in requests:
        if request.answer:
            prices = listed_prices(request.model, time.time())
            plain = request.tokens - request.cached - request.written
            total += plain * prices.input + request.cached * prices.cache_read
            total += request.written * (prices.long_write or 0) + request.output * prices.output
    return total / 1e6


async def work(kind, folder, through_foldline):
    folder.mkdir()
    async with Upstream() as upstream:
        model = Model(kind, upstream, folder, summary=REAL_SUMMARY)
        upstream.window = 1_000_000
        for part, lines in enumerate(TASKS[kind]):
            upstream.queue(model.says(f'seq -f "{LINE.format(part)}" {lines}'))
        upstream.queue("All done.")
        agent = model.agent
        start = partial(agent.foldline, "run", "--") if through_foldline else agent.execute
        ended = await start(*agent.command("Read the listing.", (), False))
    assert (ended.code, len(upstream.steps), upstream.violations) == (0, 0, []), ended.err[-1000:]
    return Run(model, ended.err, dollars(upstream.received))


@pytest.mark.parametrize("kind", [PlainClaude, PlainCodex], ids=by_name)
@offline
async def test_the_printed_saving_is_the_difference_between_the_bills(kind, tmp_path):
    direct, proxied = await asyncio.gather(
        work(kind, tmp_path / "direct", False), work(kind, tmp_path / "proxied", True)
    )
    assert (len(direct.model.compactions), len(proxied.model.compactions)) == (1, 0)
    saving = direct.dollars - proxied.dollars
    printed, cost = map(float, re.search(r"Saved \$(\S+) \S+ \$(\S+)", proxied.said).groups())

    agent = direct.model.agent
    replayed = (await agent.replay())["totals"]
    logged = direct.model.own + direct.model.compactions * (kind is PlainCodex)
    print(
        f"{kind.__name__}: ${direct.dollars:.2f} direct, ${proxied.dollars:.2f} proxied, "
        f"saving ${saving:.2f}; printed ${printed:.2f}; replay ${replayed['saved_dollars']:.2f}"
    )
    assert cost == pytest.approx(proxied.dollars, abs=0.006)
    assert printed == pytest.approx(saving, rel=0.1)
    assert replayed["baseline_dollars"] == pytest.approx(dollars(logged))
    assert replayed["cost_dollars"] == pytest.approx(proxied.dollars, rel=0.05)

    # The direct run compacted in the turn that took it to the limit, give or take 1%.
    [compaction] = direct.model.compactions
    before = [one for one in direct.model.own if one.arrived < compaction.arrived]
    limit = expected_limit(agent, before[0], [])
    assert before[-1].tokens < limit * 1.01
    assert before[-1].tokens + LONG_READ_TOKENS > limit * 0.99


def expected_limit(agent, request, options):
    """Where `foldline run` would take the agent that sent this request to compact."""
    run = Invocation("", list(options), dict(agent.env), agent.work, agent.home, agent.home, str)
    (claude if isinstance(agent, PlainClaude) else codex).point(run)
    product = request.headers["user-agent"]
    setup = setup_of(product, request.model, request.headers, run.setups)
    window = listed_prices(request.model, time.time()).window
    return client_limit(product, window, request.body.get("max_tokens", 0), setup)


CLAUDE = ["--permission-mode", "default", "--allowedTools", "Bash"]
OLDER_CLAUDE = [*CLAUDE, "--model", "claude-sonnet-4-6"]
CODEX = ["--sandbox", "danger-full-access"]
SETUPS = [
    (PlainClaude, OLDER_CLAUDE, {}),
    (PlainClaude, CLAUDE, {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "600k"}),
    (PlainClaude, OLDER_CLAUDE, {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"}),
    (PlainClaude, [*CLAUDE, "--settings", '{"autoCompactWindow": 150000}'], {}),
    (PlainCodex, [*CODEX, "-c", "model_context_window=500000"], {}),
    (PlainCodex, [*CODEX, "-c", "model_auto_compact_token_limit=150000"], {}),
]


@offline
async def test_agents_compact_where_their_set_up_is_taken_to_make_them(upstream, tmp_path):
    """The mock reports prompts just under and just over the expected limit."""

    def reporting(share, model, options, request):
        limit = expected_limit(model.agent, request, options)
        return model.says("true", usage=int(limit * share))

    compacted_after = []
    for number, (kind, options, env) in enumerate(SETUPS):
        (tmp_path / str(number)).mkdir()
        model = Model(kind, upstream, tmp_path / str(number))
        model.agent.env |= env
        shares = (0.9, 0.99, 1.01)
        upstream.queue(*(partial(reporting, share, model, options) for share in shares), "Done.")
        ended = await model.agent.execute(*model.agent.command("Go.", options, False))
        assert ended.code == 0, ended.err
        times = [compaction.arrived for compaction in model.compactions]
        compacted_after.append([sum(one.arrived < time for one in model.own) for time in times])
    assert compacted_after == [[3]] * len(SETUPS)
