"""When a rewrite pays for itself. Costs are in plain input tokens.

Rent is what the removable tokens have cost in cache reads since the last rewrite. Price is what a
rewrite would add. Both follow from the log and the branch alone, so a restart decides alike.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from foldline.engines.core.branch import Branch, last_asked_at
from foldline.engines.core.exchanges import (
    RECENT_EXCHANGES,
    recent_start,
    reply_before,
    starts_exchange,
)
from foldline.engines.core.message import count_tokens
from foldline.engines.core.scan import Scan, scanned
from foldline.engines.core.turn import Turn
from foldline.engines.toolcalls.speech import said_in

Profile = Literal["lean", "balanced", "careful"]


@dataclass(frozen=True, slots=True)
class Preferences:
    """What a profile stands for."""

    fact_cost: float  # when the model needs a fact that the view has lost
    work_tokens: int  # of the record, for the agent's replies, remarks and deeds
    working_set_tokens: int
    tail_tokens: int  # of the newest messages, which stay even beyond the last three exchanges


PROFILES: dict[Profile, Preferences] = {
    "lean": Preferences(20_000, 6_000, 4_000, 0),
    "balanced": Preferences(35_000, 12_000, 13_000, 0),
    "careful": Preferences(120_000, 30_000, 20_000, 8_000),
}
SHORT_TOKENS = 32_000
NEAR_WINDOW = 0.8  # agents start to compact by themselves a little above this
FULL_WINDOW = 0.95
NEAR_ROOM = 0.7  # of what a large system prompt leaves
NEAR_CLIENT_LIMIT = 0.85  # likewise; the client also counts the reply and the next result
LEAST_ROOM = 4000  # under a client's limit; with less, staying below it would lose too much
OFFER_TOKENS = 900  # the proxy's tools and guidance, which join at the first rewrite
RECORDED_SHARE = 0.12  # of the tokens that a rewrite hides, what their chapter takes
LOSSES_PER_REWRITE = 0.1  # facts
LOSSES_PER_READING = 0.03  # facts, for each long message that is hidden
READING_TOKENS = 400
READINGS_IN_MIND = 12  # hiding more than these at once loses no more than hiding them later
REREADING = 2.0  # how much more a fact costs an agent that cannot retrieve it by its ref
RESULTS_SHARE = 0.25  # of a history, from which on its client counts as having tools in text
EARLY_SHARE = 0.07  # of the losses; the rest would come with the next rewrite anyway
# Most conversations end early, before the reads that a rewrite saves add up to what it cost. So a
# first rewrite waits until it would add no more than this share to the bill so far.
RISKED_SHARE = 0.1
DENSEST = 3.0
# Of the working set, where every request pays for it in full. Likewise after a long pause, in which
# files may have changed and after which the work often turns elsewhere.
REDUCED_SHARE = 0.25
LONG_PAUSE = 3600  # seconds
WORKING_SHARE = 0.1  # of the window, less the system prompt
LEAST_READ = 0.005  # where cache reads are free, a long view still slows every request
ACCOUNT = "account"


class Account(NamedTuple):
    rent: float  # this request's included
    losses: float  # the lookups that a rewrite will cause
    writes: float  # what it adds in cache writes
    removable: float
    growth: float  # tokens per request
    drift: float  # what each request adds to the losses
    young_for: float  # requests, before which a first rewrite would risk too much


class _ResultsInText(Scan):
    """How many tokens of tools' results came in user messages."""

    def __init__(self) -> None:
        self.tokens = 0

    def read(self, branch: Branch, position: int) -> None:
        message = branch.messages[position]
        if message.role != "user" or not message.prose:
            return
        said = said_in(message.prose, reply_before(branch, position))
        results = sum(len(piece.text) for piece in said if piece.kind == "result")
        self.tokens += message.tokens * results // len(message.prose)

    def reread(self, branch: Branch, position: int) -> bool:
        return True  # one message hardly changes the share


def needs_everything(turn: Turn) -> bool:
    """Whether this is a single call that cannot look anything up, such as for a final answer."""
    return not turn.terms.can_look_up and (turn.side or turn.terms.takes_tools)


class Scheduler:
    def __init__(self, profile: Profile = "balanced") -> None:
        self.preferences = PROFILES[profile]

    def floor(self, turn: Turn) -> int:
        """A conversation with fewer tokens than this is never rewritten to save money."""
        return min(SHORT_TOKENS, turn.terms.window // 2)

    def can_recover(self, turn: Turn) -> bool:
        """Whether the model can get a hidden result back, with our tools or with its own."""
        if turn.terms.takes_tools:
            return True
        return scanned(turn, _ResultsInText).tokens > turn.branch.tokens() * RESULTS_SHARE

    def tail(self, turn: Turn) -> int:
        """Tokens of the newest messages that a rewrite leaves, beyond the last three exchanges."""
        room = max(turn.terms.window - turn.head_tokens, 0)
        if needs_everything(turn):
            return room
        if not self.can_recover(turn):
            return room // 3
        return min(self.preferences.tail_tokens, room // 8)

    def working_set(self, turn: Turn) -> int:
        """Estimated tokens of file text and names that a rewrite carries over."""
        tokens = self.preferences.working_set_tokens / density(turn)
        pause = turn.now - last_asked_at(turn.branch)
        if _write_price(turn) == 0 or pause > LONG_PAUSE:
            tokens *= REDUCED_SHARE
        return int(min(tokens, (turn.terms.window - turn.head_tokens) * WORKING_SHARE))

    def ceiling(self, turn: Turn) -> int:
        """The size, as the upstream counts it, past which a request is rewritten regardless."""
        terms = turn.terms
        head = terms.gauge.tokens(turn.head_tokens)
        ceiling = max(terms.window * NEAR_WINDOW, head + (terms.window - head) * NEAR_ROOM)
        if needs_everything(turn):
            return int(max(ceiling, terms.window * FULL_WINDOW))
        if terms.client_limit and terms.client_limit - head >= LEAST_ROOM:
            ceiling = min(ceiling, head + (terms.client_limit - head) * NEAR_CLIENT_LIMIT)
        return int(ceiling)

    def crowded(self, turn: Turn) -> bool:
        if turn.tokens <= self.ceiling(turn):
            return False
        # What cannot be got back is not given up on a guess.
        return turn.terms.window_known or self.can_recover(turn)

    def due(self, turn: Turn) -> str:
        """Why a voluntary rewrite pays now; empty if it does not."""
        if self._short_by(turn) > 0 or not self.can_recover(turn):
            return ""
        account = self._account(turn)
        if account.removable <= 0:
            return ""
        if account.rent >= account.losses + account.writes and account.young_for <= 0:
            return "rent reached price"
        # With the cache gone, the removable tokens would be written again, and the rest no more.
        saved = account.rent + account.removable * _write_price(turn)
        return (
            "cache expired"
            if turn.terms.cache_cold and saved >= account.losses * EARLY_SHARE
            else ""
        )

    def turns_left(self, turn: Turn) -> float:
        """About how many requests remain before a rewrite; infinite for a short conversation."""
        short_by = self._short_by(turn)
        if short_by > self.floor(turn) / 4:
            return math.inf
        rent, losses, writes, removable, growth, drift, young_for = self._account(turn)
        to_window = max(self.ceiling(turn) - turn.tokens, 0) / growth
        if not self.can_recover(turn):
            return to_window
        # Each request adds `growth` to what is removable, so rent grows with the square of time.
        gaining = max(removable + growth / 2 - drift / _read_price(turn), 0)
        owed = max(losses + writes - rent, 0) / _read_price(turn)
        to_price = (math.sqrt(gaining**2 + 2 * growth * owed) - gaining) / growth
        return min(max(to_price, short_by / growth, young_for), to_window)

    def _short_by(self, turn: Turn) -> int:
        return self.floor(turn) - turn.head_tokens - turn.branch.tokens()

    def _account(self, turn: Turn) -> Account:
        """Made once for each view, however many engines ask."""
        made = turn.memo.get(ACCOUNT)
        room = (turn.terms.window, turn.head_tokens)
        if not isinstance(made, tuple) or made[0] is not turn.view or made[1] != room:
            made = turn.memo[ACCOUNT] = (turn.view, room, self._reckon(turn))
        return cast(Account, made[2])

    def _reckon(self, turn: Turn) -> Account:
        view = turn.view
        branch = turn.branch
        since = turn.log.entries[view.plan.at].position if view.plan else 0
        replies = [at for at in range(since, len(branch)) if starts_exchange(branch, at)]
        requests = max(len(replies), 1)
        growth = 2 * branch.tokens() / len(branch)
        if requests > 3:
            growth = branch.tokens(since) / requests

        # What the view holds, less the part that is recorded already or that would stay anyway.
        recent = recent_start(branch)
        tail = max(branch.tokens(recent), min(self.tail(turn), branch.tokens()))
        hidden = branch.tokens() - view.tokens + self._staying(turn, recent)
        removable = (branch.tokens() - hidden - tail) * (1 - RECORDED_SHARE)
        rent = max(removable, 0)
        for at in replies[:-RECENT_EXCHANGES]:
            rent += max(branch.totals[at] - hidden - self.tail(turn), 0) * (1 - RECORDED_SHARE)

        fact_cost = self.preferences.fact_cost * (1 if turn.terms.takes_tools else REREADING)
        readings = sum(message.tokens > READING_TOKENS for message in branch.messages[since:])
        unread = fact_cost * LOSSES_PER_READING * min(readings, READINGS_IN_MIND)
        drift = unread / requests if readings < READINGS_IN_MIND else 0
        losses = fact_cost * LOSSES_PER_REWRITE + unread
        written = tail + self._carried_over(turn)
        young_for = 0.0
        if not view.plan:
            if turn.terms.takes_tools and not turn.terms.joining_keeps_head:
                written += turn.head_tokens  # the proxy's tools join, and break the whole cache
            stake = (written + removable * RECORDED_SHARE + OFFER_TOKENS) * _write_price(turn)
            stake -= removable * _read_price(turn)  # which this very request saves
            young_for = _requests_until_spent(turn, replies, stake / RISKED_SHARE)
        writes = written * _write_price(turn)
        return Account(
            rent * _read_price(turn),
            losses,
            writes,
            removable,
            max(growth, 1),
            drift,
            young_for,
        )

    def _carried_over(self, turn: Turn) -> int:
        """The next working set, going by the block that ends the record, if there is one."""
        most = self.working_set(turn)
        if not turn.view.covers:
            return most // 2
        return min(_last_block_tokens(turn), most)

    def _staying(self, turn: Turn, recent: int) -> int:
        """Tokens before the last exchanges that a rewrite would not remove."""
        view = turn.view
        blocks = turn.log.blocks
        stops = [cover.stop for cover in view.covers if blocks[cover.block].only_quotes]
        recorded = stops[-1] if stops else 1
        shown = zip(view.positions, view.messages, strict=True)
        tokens = sum(message.tokens for at, message in shown if at < recorded)
        if stops:
            tokens -= max(_last_block_tokens(turn) - self.working_set(turn), 0)
        else:
            tokens += OFFER_TOKENS + self._carried_over(turn)
        for at in range(len(turn.branch) - 1, recorded - 1, -1):
            if turn.branch.messages[at].role == "user":
                return tokens + (turn.branch.messages[at].tokens if at < recent else 0)
        return tokens


def _last_block_tokens(turn: Turn) -> int:
    """Those of the digest that ends the record, which is mostly the working set."""
    block = turn.log.blocks[turn.view.covers[-1].block]
    return count_tokens(block.text) if block.only_quotes else 0


def _requests_until_spent(turn: Turn, replies: list[int], amount: float) -> float:
    """How soon an unchanged conversation will have cost this much; negative if it already has."""
    prices = turn.terms.prices
    read = sum(turn.head_tokens + turn.branch.totals[at] for at in replies)
    output = sum(turn.branch.messages[at].tokens for at in replies)
    spent = (turn.estimate * prices.cache_write + output * prices.output) * density(turn)
    spent += read * _read_price(turn)
    return (amount - spent) / (turn.estimate * _read_price(turn))


def density(turn: Turn) -> float:
    """The upstream's tokens for each one that is estimated."""
    gauge = turn.terms.gauge
    ratio = gauge.reported / gauge.estimated if gauge.reported and gauge.estimated else 1.0
    return min(max(ratio, 1.0), DENSEST)


def _read_price(turn: Turn) -> float:
    return max(turn.terms.prices.cache_read, LEAST_READ) * density(turn)


def _write_price(turn: Turn) -> float:
    """What writing a token costs beyond reading it."""
    return max(turn.terms.prices.cache_write - turn.terms.prices.cache_read, 0) * density(turn)
