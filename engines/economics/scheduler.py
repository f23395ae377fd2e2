"""When a rewrite pays for itself. Costs are in plain input tokens.

Rent is what the removable tokens have cost in cache reads since the last rewrite. Price is what a
rewrite would add. Both follow from the log and the branch alone, so a restart decides alike.
"""

import math
from typing import Literal, NamedTuple, cast

from foldline.engines.core.message import Message
from foldline.engines.core.turn import Turn
from foldline.engines.economics.baseline import previous_stop

Profile = Literal["lean", "balanced", "careful"]

FACT_COST: dict[Profile, float] = {"lean": 4_500, "balanced": 37_000, "careful": 135_000}
SHORT_TOKENS = 32_000
NEAR_WINDOW = 0.8  # agents start to compact by themselves a little above this
NEAR_ROOM = 0.7  # of what a large system prompt leaves
OFFER_TOKENS = 900  # the proxy's tools and guidance, which join at the first rewrite
TURNS_PER_REWRITE = 15
FRESH_PER_ROOT_COST = 48  # a digest's new text grows with the square root of a fact's cost
TAIL_PER_COST = 0.02
LOSSES_PER_REWRITE = 0.1  # facts
LOSSES_PER_READING = 0.01  # facts, for each long message that is hidden
READING_TOKENS = 400
FOLD_COST = 5_000  # role calls, averaged over the rewrites with and without a fold
YOUNG_MARGIN = 8.0
LEAST_READ = 0.005  # where cache reads are free, a long view still slows every request
ACCOUNT = "account"


class Account(NamedTuple):
    rent: float  # this request's included
    losses: float  # the lookups and role calls that a rewrite will cause
    writes: float  # what it adds in cache writes
    removable: int
    growth: float  # tokens per request
    drift: float  # what each request adds to the losses
    young_for: float  # requests, during which the first rewrite needs a wide margin

    def price(self, requests_later: int) -> float:
        margin = YOUNG_MARGIN if self.young_for > requests_later else 1
        return (self.losses + self.drift * requests_later + self.writes) * margin


def scheduled(engines: frozenset[str]) -> bool:
    """Whether the scheduler does the routine rewriting."""
    return "digest" in engines or "fold" in engines


class Scheduler:
    def __init__(self, profile: Profile = "balanced") -> None:
        self.fact_cost = FACT_COST[profile]  # when the model needs a fact that the view has lost

    def floor(self, turn: Turn) -> int:
        """A conversation with fewer tokens than this is never rewritten."""
        return min(SHORT_TOKENS, turn.terms.window // 2)

    def fresh_tokens(self) -> int:
        """About how much of a digest differs from the one before."""
        return int(FRESH_PER_ROOT_COST * math.sqrt(self.fact_cost))

    def tail(self, turn: Turn) -> int:
        """Tokens of the newest messages that a rewrite leaves as they are."""
        room = max(turn.terms.window - turn.head_tokens, 0)
        if not turn.terms.takes_tools:
            return room // 3  # this model cannot fetch anything back
        return min(int(self.fact_cost * TAIL_PER_COST), room // 8)

    def break_even(self, turn: Turn) -> float:
        """The chance of use per request above which a token is worth keeping in a digest."""
        prices = turn.terms.prices
        rewriting = max(prices.cache_write - prices.cache_read, 0) / TURNS_PER_REWRITE
        return (prices.cache_read + rewriting) / self.fact_cost

    def crowded(self, turn: Turn) -> bool:
        return turn.tokens > _ceiling(turn)

    def due(self, turn: Turn) -> str:
        """Why a voluntary rewrite pays now; empty if it does not."""
        if not turn.terms.takes_tools or self._short_by(turn) > 0:
            return ""
        account, prices = self._account(turn), turn.terms.prices
        if account.removable <= 0:
            return ""
        if account.rent >= account.price(0):
            return "rent reached price"
        # With the cache gone, the removable tokens would be written again, and a digest no more.
        saved = account.rent + account.removable * (prices.cache_write - prices.cache_read)
        return "cache expired" if turn.terms.cache_cold and saved >= account.losses else ""

    def due_next(self, turn: Turn) -> bool:
        """Whether rent will probably reach price with the next request."""
        if not turn.terms.takes_tools or self._short_by(turn) > 0:
            return False
        account, new = self._account(turn), turn.branch.tokens(previous_stop(turn.branch))
        read = _read_price(turn)
        # What is new now will count once as past rent, and once as that of the request itself.
        return account.rent + (account.removable + 2 * new) * read >= account.price(1)

    def turns_left(self, turn: Turn) -> float:
        """About how many requests remain before a rewrite; infinite for a short conversation."""
        short_by = self._short_by(turn)
        if short_by > self.floor(turn) / 4:
            return math.inf
        rent, losses, writes, removable, growth, drift, young_for = self._account(turn)
        to_window = max(_ceiling(turn) - turn.tokens, 0) / growth
        if not turn.terms.takes_tools:
            return to_window
        # Each request adds `growth` to what is removable, so rent grows with the square of time.
        read = _read_price(turn)
        gaining = removable + growth * 1.5 - drift / read
        owed = max(losses + writes - rent, 0) / read
        to_price = (math.sqrt(max(gaining, 0) ** 2 + 2 * growth * owed) - gaining) / growth
        return min(max(to_price if owed else 0, short_by / growth, young_for), to_window)

    def _short_by(self, turn: Turn) -> int:
        return self.floor(turn) - turn.head_tokens - turn.branch.tokens()

    def _account(self, turn: Turn) -> Account:
        """Made once for each view, however many engines ask."""
        made, room = turn.memo.get(ACCOUNT), (turn.terms.window, turn.head_tokens)
        if not isinstance(made, tuple) or made[0] is not turn.view or made[1] != room:
            made = turn.memo[ACCOUNT] = (turn.view, room, self._reckon(turn))
        return cast(Account, made[2])

    def _reckon(self, turn: Turn) -> Account:
        view, branch, prices = turn.view, turn.branch, turn.terms.prices
        read = _read_price(turn)
        since = turn.log.entries[view.plan.at].position if view.plan else 0
        fresh = min(self.fresh_tokens(), turn.terms.window // 4) + self.tail(turn)
        later = branch.messages[since:]
        staying = self._staying(turn, later, fresh)
        # For each request: what lay before its newest reply, less what a rewrite would leave.
        base = view.tokens - branch.tokens() - staying
        removable = [
            base + branch.totals[at]
            for at, message in enumerate(later, since)
            if message.role == "assistant" and branch.starts_unit(at)
        ] or [0]
        rent = sum([tokens for tokens in removable if tokens > 0]) + removable[-1]
        readings = sum([message.tokens > READING_TOKENS for message in later])
        unread = self.fact_cost * LOSSES_PER_READING * readings
        losses = self.fact_cost * LOSSES_PER_REWRITE + unread
        losses += FOLD_COST if "fold" in turn.terms.engines else 0
        # The first rewrite adds the proxy's tools, and so breaks the cache from its first byte.
        written = min(fresh, staying) if view.plan else staying + turn.head_tokens
        writes = written * max(prices.cache_write - prices.cache_read, 0)
        growth = 2 * branch.tokens() / len(branch)
        if len(removable) > 3:
            growth = branch.tokens(since) / len(removable)
        drift = unread / len(removable)
        # Most conversations end early, before the reads that a rewrite saves add up to a write.
        young_for = 0 if view.plan else prices.cache_write / read - len(removable)
        return Account(rent * read, losses, writes, removable[-1], max(growth, 1), drift, young_for)

    def _staying(self, turn: Turn, later: list[Message], fresh: int) -> int:
        """Tokens that the next rewrite will leave, going by the digest in force if there is one."""
        view, branch = turn.view, turn.branch
        request = next((sent for sent in reversed(later) if sent.role == "user"), None)
        kept = request.tokens if request else 0
        if not view.covers or turn.log.blocks[(cover := view.covers[0]).block].kind != "digest":
            opening = branch.messages[0]
            return fresh + OFFER_TOKENS + kept + (0 if opening is request else opening.tokens)
        digest = view.messages[view.positions.index(cover.start)].tokens
        kept = kept or sum([branch.messages[at].tokens for at in cover.kept])
        return branch.tokens(0, cover.start) + digest + kept + self.tail(turn)


def _read_price(turn: Turn) -> float:
    return max(turn.terms.prices.cache_read, LEAST_READ)


def _ceiling(turn: Turn) -> float:
    window, head = turn.terms.window, turn.head_tokens
    return max(window * NEAR_WINDOW, head + (window - head) * NEAR_ROOM)
