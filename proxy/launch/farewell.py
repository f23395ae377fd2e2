"""What is said when the agent has exited."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from foldline.engines.economics.report import Totals
from foldline.proxy.admin.figures import BASELINE, Figures
from foldline.proxy.admin.reasons import passed_through
from foldline.proxy.admin.wording import money
from foldline.proxy.health import Health
from foldline.proxy.launch.files import Table, table
from foldline.proxy.launch.tally import Tally
from foldline.proxy.launch.upstreams import look

NOTHING = (
    "warning: no model request arrived, so nothing was saved. If the agent did call a model, it "
    "took its URL from elsewhere or used an API that foldline does not speak; see docs/agents.md."
)


def farewell(health: Health, tally: Tally, reused: dict[str, Table]) -> list[str]:
    lines = [*_saving(health.totals)]
    for origin, before in reused.items():
        after = look(f"{origin}/status")
        if "totals" not in after:
            lines.append(f"the agent used the foldline at {origin}; its dashboard has the saving.")
            continue
        lines += (f"at {origin}, all clients together: {line}" for line in _between(before, after))
    for reason, count in (health.bypasses + tally.bypasses).items():
        lines.append(passed_through(count, reason))
    causes = dict.fromkeys(f"{fault.kind} fault: {fault.cause}" for fault in health.faults)
    return [*(lines or [NOTHING]), *causes]


def _between(before: Table, after: Table) -> Iterator[str]:
    """What a running foldline has done from one status to the next."""
    start = table(before, "totals")
    since = {name: after["totals"][name] - start.get(name, 0) for name in Totals.__struct_fields__}
    yield from _saving(msgspec.convert(since, Totals))
    new = _bypasses(after) - _bypasses(before)
    by_reason: Counter[str] = Counter()
    for (_, reason), count in new.items():
        by_reason[reason] += count
    for reason, count in by_reason.items():
        yield passed_through(count, reason)


def _bypasses(status: Table) -> Counter[tuple[str, str]]:
    """By session and reason. A request that could not be read has no session."""
    counts: Counter[tuple[str, str]] = Counter()
    for source in (status, *status.get("sessions", [])):
        for reason, count in table(source, "bypasses").items():
            counts[source.get("id", ""), reason] = count
    return counts


def _saving(totals: Totals) -> Iterator[str]:
    if not (requests := totals.turns + totals.side_requests):
        return
    counts = f"{_counted(requests, 'request')}, {_counted(totals.rewrites, 'rewrite')}"
    if not totals.baseline:
        yield f"{counts}; none was answered."
        return
    amounts = money(Figures.of(totals))
    yield (
        f"{counts}. Saved {amounts.saved} ({amounts.share}): {amounts.cost} against a baseline of "
        f"{amounts.baseline} ({BASELINE}){f'; {amounts.caveat}' if amounts.caveat else ''}."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
