"""What can be told of the provider's prompt cache as a request begins.

The clock only suggests that a cache has expired. A hit that the upstream reports overrules it.
"""

from dataclasses import dataclass

from foldline.engines.core.branch import last_asked_at
from foldline.engines.economics.prices import Usage
from foldline.proxy.request.inbound import Inbound
from foldline.proxy.sessions.placement import Place
from foldline.proxy.turns.misses import HIT_SHARE, SMALLEST_CACHED, Previous
from foldline.proxy.upstream.lessons import Learned
from foldline.proxy.wire.caching.lifetimes import SHORT


@dataclass(frozen=True, slots=True)
class PromptCache:
    lifetime: float  # in seconds; 0 where nothing is cached
    direct_lifetime: float  # the same, for the client's own request
    pause: float  # since the conversation's last request
    last_prompt: int  # the size of that request's prompt; 0 if it is not known
    has_hit: bool  # the upstream has reported a hit in this session

    @property
    def expired(self) -> bool:
        return 0 < self.lifetime < self.pause

    def was_hit(self, usage: Usage) -> bool:
        """Whether the upstream says that it still held the last prompt."""
        if self.last_prompt < SMALLEST_CACHED:
            return False
        return usage.cached >= self.last_prompt * HIT_SHARE


def prompt_cache(
    inbound: Inbound, placed: Place, previous: Previous | None, learned: Learned, sets_marks: bool
) -> PromptCache:
    direct_lifetime = inbound.body.envelope.cache_seconds
    if direct_lifetime is None or (direct_lifetime == 0 and placed.cache.cache_seen):
        direct_lifetime = inbound.model.cache_seconds
    if direct_lifetime:
        direct_lifetime = max(direct_lifetime, learned.value("cache lifetime"))

    last_asked = previous.report.time if previous else last_asked_at(placed.cache.branch)
    return PromptCache(
        lifetime=SHORT if sets_marks else direct_lifetime,
        direct_lifetime=direct_lifetime,
        pause=placed.now - last_asked,
        last_prompt=previous.report.view_tokens if previous else 0,
        has_hit=placed.cache.cache_seen or (previous is not None and previous.cache_seen),
    )


def learn_lifetime(cache: PromptCache, usage: Usage, learned: Learned) -> None:
    """From the first round of a request that was not rewritten."""
    if cache.expired and cache.was_hit(usage):
        evidence = f"It reported a cache hit after a pause of {cache.pause:,.0f} seconds."
        learned.suppose("cache lifetime", "credential", evidence, int(cache.pause * 2))
    # The lesson is twice the pause that showed it, so only its second half is a guess.
    is_guess = cache.lifetime / 2 < cache.pause < cache.lifetime
    if is_guess and cache.last_prompt >= SMALLEST_CACHED and not cache.was_hit(usage):
        learned.refute("cache lifetime")
