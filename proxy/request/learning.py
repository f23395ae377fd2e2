"""What an accepted round shows about the upstream, for the requests that come after it."""

from functools import partial

from foldline.engines.core.branch import last_reply
from foldline.engines.core.turn import Gauge, Turn
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.request.meter import Sent
from foldline.proxy.request.outgoing import Outgoing
from foldline.proxy.services import off_loop
from foldline.proxy.sessions.branch_cache import BranchCache
from foldline.proxy.sessions.session import Session
from foldline.proxy.upstream import tokenizer
from foldline.proxy.upstream.counts import Counts
from foldline.proxy.upstream.lessons import Learned


def learn_from(
    sent: Sent, turn: Turn, inbound: Inbound, cache: BranchCache, learned: Learned
) -> str:
    """Gives the evidence if the round shows that the upstream cuts prompts without a word."""
    if learned.supposed("likely window") and inbound.holds_files:
        learned.withdraw("likely window")  # a file may hold any number of tokens
    if learned.supposed("window"):
        cache.counts = Counts(turn.terms.gauge)
    learned.confirm()

    outgoing = sent.outgoing
    usage = sent.round.usage
    if usage is None:
        cache.prompt = turn.terms.gauge.tokens(outgoing.estimate)
        return ""
    cache.prompt = usage.prompt
    if not outgoing.additions.marks:
        cache.cache_seen |= usage.cached + usage.written > 0

    new_tokens = turn.branch.tokens(last_reply(turn.branch.messages))
    cache.counts = cache.counts.after(outgoing.estimate, usage.prompt, new_tokens)
    if cache.counts.show_a_cut(outgoing.estimate, outgoing.messages):
        return _learn_cut(outgoing, cache, learned)
    if cache.counts.gauge == Gauge(outgoing.estimate, usage.prompt):
        inbound.model.note_accepted(usage.prompt)
        for topic in ("window", "likely window"):
            if learned.value(topic) < usage.prompt:
                learned.refute(topic)
    return ""


def _learn_cut(outgoing: Outgoing, cache: BranchCache, learned: Learned) -> str:
    read = cache.counts.peak.reported
    evidence = f"Prompts grew to about {outgoing.estimate:,} tokens, and it read only {read:,}."
    learned.suppose("window", "session", evidence, read)
    learned.confirm()
    cache.counts = Counts()
    return evidence


async def recount(outgoing: Outgoing, turn: Turn, session: Session, cache: BranchCache) -> None:
    """Where the upstream reports no usage, a tokenizer corrects the estimate."""
    if not cache.counts.have_drifted(outgoing.estimate, turn.terms.window):
        return
    if not tokenizer.available():
        return
    counted = await off_loop(partial(tokenizer.count, outgoing.messages))
    counts = Counts(Gauge(outgoing.estimate, turn.head_tokens + counted))
    for later in session.caches:
        if later.viewer is cache.viewer:
            later.counts = counts
