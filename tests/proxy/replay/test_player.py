import json
import random
from datetime import UTC, datetime

import pytest

from foldline.proxy.replay.counting import Counter
from foldline.proxy.replay.files import read_recording
from foldline.proxy.replay.script import Script
from foldline.proxy.request.outgoing import NO_ADDITIONS, Outgoing
from foldline.proxy.upstream.models import Model
from tests.support.visiting import foldline, visit, worked

WINDOW = 30_000


async def replayed(database, *words):
    result = await foldline(database, "replay", *words, "--window", WINDOW, "--json")
    return json.loads(result.stdout)


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(window=WINDOW, engines=["digest"])


@pytest.fixture
def record(tmp_path):
    def write(agent, name="recorded.json"):
        (tmp_path / name).write_text(json.dumps(agent.body()))
        return tmp_path / name

    return write


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_a_replay_comes_close_to_the_live_run_without_any_request(
    proxy, upstream, database, record, protocol
):
    file = record(await worked(proxy, 80, protocol=protocol))
    live, requests = await proxy.get("/status/task"), len(upstream.received)
    estimate = (await replayed(database, file))["totals"]
    assert len(upstream.received) == requests
    assert estimate["turns"] == live["turns"]
    assert estimate["rewrites"] > 0
    for figure in ("cost", "baseline"):
        assert estimate[figure] == pytest.approx(live[figure], rel=0.15)


async def test_a_replay_is_marked_replaced_when_repeated_and_left_out_of_totals(
    proxy, database, record
):
    agent = await worked(proxy, 30)
    before = (await proxy.get("/status"))["totals"]
    for _ in range(2):
        await replayed(database, record(agent))
    status = await proxy.get("/status")
    assert [(s["replay"], s["turns"]) for s in status["sessions"]] == [(True, 31), (False, 31)]
    assert status["totals"] == before
    assert '<span class="tag">replay</span>' in (await visit(proxy, "/ui")).text
    view = (await proxy.get("/admin/sessions/recorded/view"))["view"]
    assert view[-1]["text"] == agent.heard.text


async def test_a_recorded_pause_expires_the_cache(proxy, database, record):
    agent = await worked(proxy, 8, model="claude-sonnet-4-5")
    for at, message in enumerate(agent.history):
        message["timestamp"] = f"2026-01-01T{9 if at < 14 else 15:02d}:00:{at:02d}Z"
    await replayed(database, record(agent))
    events = (await proxy.get("/status/recorded"))["events"]
    assert [event.get("miss") for event in events] == ["expiry"]


async def test_a_bad_file_is_reported_and_the_others_are_replayed(
    proxy, database, record, tmp_path
):
    good = record(await worked(proxy, 2))
    words = [tmp_path / "absent.jsonl", good, tmp_path, "--model", "claude-sonnet-4-5"]
    result = await foldline(database, "replay", *words)
    assert result.exit_code == 1
    assert "absent.jsonl cannot be read" in result.stderr
    assert "Replayed 1 of 3" in result.stderr
    assert "records no usage, so both sides are estimates" in " ".join(result.stdout.split())
    assert "against a baseline of $0." in result.stdout


class ClaudeLog:
    """A session on Sonnet 4.5 with one-hour writes, and its bill at Anthropic's list prices."""

    def __init__(self, path, density=1.0, caches=True):
        self.path, self.density, self.caches = path, density, caches
        self.lines = []
        self.time = 1.8e9
        self.dollars = 0
        self.prompt = 15_000
        self.held = 0
        self.add("user", "Read the files.")

    def add(self, role, content, message=None, **more):
        stamp = datetime.fromtimestamp(self.time, UTC).isoformat()
        message = {"role": role, "content": content, **(message or {})}
        line = {"type": role, "uuid": str(len(self.lines)), "timestamp": stamp, **more}
        self.lines.append(json.dumps(line | {"message": message}))

    def turn(self, tokens, pause=10):
        id = f"id{len(self.lines)}"
        written = self.prompt - self.held - 3 if self.caches else 0
        plain = self.prompt - self.held - written
        rise, output_rise = (2, 1.5) if self.prompt > 200_000 else (1, 1)
        input_cost = plain * 3 + self.held * 0.3 + written * 6
        self.dollars += (input_cost * rise + 90 * 15 * output_rise) / 1e6
        usage = {
            "input_tokens": plain,
            "cache_read_input_tokens": self.held,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": written},
        }
        call = {"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": id}}
        for block, output in (({"type": "text", "text": "Next."}, 1), (call, 90)):
            reply = {"id": id, "model": "claude-sonnet-4-5"}
            self.add("assistant", [block], reply | {"usage": usage | {"output_tokens": output}})
        self.time += pause
        text = "a line of the file\n" * (tokens // 5)
        self.add("user", [{"type": "tool_result", "tool_use_id": id, "content": text}])
        self.held = self.prompt - 3 if self.caches and pause < 3600 else 0
        self.prompt += int(tokens * self.density)

    def compact(self):
        self.add("user", "A summary.", isCompactSummary=True)
        self.prompt = 18_000
        self.held = 12_000

    def save(self):
        self.path.write_text("\n".join(self.lines))
        return self.path

    async def replay(self, database):
        result = await foldline(database, "replay", self.save(), "--json")
        return json.loads(result.stdout)["totals"]


@pytest.mark.parametrize("seed", range(3))
async def test_a_log_that_is_never_rewritten_costs_what_it_did_on_both_sides(
    database, tmp_path, seed
):
    chance = random.Random(seed)
    log = ClaudeLog(tmp_path / "log.jsonl", density=chance.uniform(0.7, 1.5))
    for turn in range(12):
        log.turn(chance.randrange(100, 1500), pause=chance.choice([5, 400, 4000]))
        if turn == 6:
            log.compact()
    totals = await log.replay(database)
    assert (totals["turns"], totals["rewrites"], totals["saved"]) == (12, 0, 0)
    assert totals["baseline_dollars"] == pytest.approx(log.dollars)


async def test_a_long_logs_baseline_is_its_own_bill_with_tiers_and_compactions(database, tmp_path):
    log = ClaudeLog(tmp_path / "log.jsonl")
    for turn in range(60):
        log.turn(6000)
        if turn == 55:
            log.compact()
    totals = await log.replay(database)
    assert totals["baseline_dollars"] == pytest.approx(log.dollars)
    assert totals["rewrites"] > 0
    assert totals["output_tokens"] == 60 * 90
    written_once = (15_000 + 59 * 6000 - 1000) * 6 / 1e6
    assert written_once < totals["cost_dollars"] < log.dollars


async def test_a_log_is_billed_at_the_prices_of_its_own_time(database, tmp_path):
    log = ClaudeLog(tmp_path / "log.jsonl")
    for hour in (5, 7):  # DeepSeek's prices double at 06:00
        log.time = datetime(2027, 1, 4, hour, tzinfo=UTC).timestamp()
        log.add("user", "Go on.")
        usage = {"input_tokens": 100_000}
        log.add("assistant", "Done.", {"id": hour, "model": "deepseek-flash", "usage": usage})
    assert (await log.replay(database))["baseline_dollars"] == pytest.approx(0.015 + 0.03)


def counted_views(log, rewritten_at):
    """The recorded usages, and the counts of views that drop the same old messages at one turn."""
    script = Script(read_recording(log.save()), None, log.time)
    counter = Counter(script.density())
    model = Model("", "", [], 0)
    recorded, counted = [], []
    for turn, cue in enumerate(script.cues(lambda: counter.is_rewritten)):
        view = cue.body.history[:]
        if turn >= rewritten_at:
            del view[1 : 2 * rewritten_at - 1]  # all but the last exchange
        estimate = cue.body.envelope.tool_tokens + sum(message.tokens for message in view)
        outgoing = Outgoing(b"", view, [], NO_ADDITIONS, estimate, False, turn >= rewritten_at)
        recorded.append(cue.usage)
        counted.append(counter.count(cue, outgoing, model))
    return recorded, counted


@pytest.mark.parametrize("density", [0.7, 1.5])
def test_a_view_is_counted_and_cached_as_the_logs_provider_would(tmp_path, density):
    log = ClaudeLog(tmp_path / "log.jsonl", density)
    for turn in range(16):
        log.turn(4000, pause=4000 if turn == 11 else 10)
        if turn == 13:
            log.compact()
    recorded, counted = counted_views(log, rewritten_at=10)
    assert counted[:10] == recorded[:10]
    rewritten, grown, expired, _, spared, _ = counted[10:]
    assert rewritten.prompt == pytest.approx(15_000 + 4000 * density, rel=0.01)
    assert rewritten.cached == pytest.approx(15_000, abs=5)
    assert rewritten.written_long == rewritten.input - rewritten.cached - 3
    assert grown.written_long == recorded[11].written_long
    assert expired.cached == 0
    assert spared.cached == counted[13].prompt


def test_a_view_is_not_cached_where_the_log_never_was(tmp_path):
    log = ClaudeLog(tmp_path / "log.jsonl", caches=False)
    for _ in range(6):
        log.turn(4000)
    _, counted = counted_views(log, rewritten_at=3)
    assert [usage.plain for usage in counted] == [usage.input for usage in counted]
