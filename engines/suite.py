"""The engines, in the order in which they run, and what each choice of them offers the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import orjson
from pydantic import BeforeValidator

from foldline.engines.acp.engine import Acp, AcpOptions
from foldline.engines.continuity.engine import Continuity, ContinuityOptions
from foldline.engines.core.engine import Engine, Offer, Options, Tool
from foldline.engines.core.message import count_tokens
from foldline.engines.digest.engine import Digest, DigestOptions
from foldline.engines.economics.scheduler import Profile, Scheduler
from foldline.engines.fit import Fit
from foldline.engines.fold.engine import Fold, FoldOptions
from foldline.engines.recall.engine import Recall, RecallOptions

EngineName = Literal["digest", "fold", "acp", "continuity"]
ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)
CLASH_PREFIX = "foldline_"


class EngineOptions(Options):
    profile: Annotated[Profile, BeforeValidator(lambda name: str(name).lower())] = "balanced"
    digest: DigestOptions = DigestOptions()
    fold: FoldOptions = FoldOptions()
    acp: AcpOptions = AcpOptions()
    continuity: ContinuityOptions = ContinuityOptions()
    recall: RecallOptions = RecallOptions()


@dataclass(frozen=True, slots=True)
class Lineup:
    """One choice of engines, for a client with certain tool names."""

    names: frozenset[str]
    engines: Sequence[Engine]
    tools: Mapping[str, Tool]  # by the name that the model sees
    offers: tuple[Offer, ...]
    renamed: Mapping[str, str]
    guidance: str
    tokens: int
    from_start: bool  # its tools do not wait for the first rewrite


class Suite:
    def __init__(self, options: EngineOptions) -> None:
        self.scheduler = Scheduler(options.profile)
        self.digest = Digest(self.scheduler, options.digest, Fold.urgent)
        self.acp = Acp(options.acp, options.continuity)
        self._order: list[tuple[EngineName | None, Engine]] = [
            ("continuity", Continuity(options.continuity)),
            ("fold", Fold(self.scheduler, options.fold)),
            (None, self.digest),  # it lands checkpoints too, so it runs beside any engine
            ("acp", self.acp),
            (None, Fit(self.digest)),
            (None, Recall(options.recall, options.continuity)),
        ]
        self._lineups: dict[tuple[frozenset[str], frozenset[str]], Lineup] = {}

    def lineup(self, names: frozenset[str], client_tools: frozenset[str] = frozenset()) -> Lineup:
        plain = self._lineup(names, frozenset())
        clashes = client_tools.intersection(plain.tools)
        return self._lineup(names, clashes) if clashes else plain

    def _lineup(self, names: frozenset[str], clashes: frozenset[str]) -> Lineup:
        if (names, clashes) in self._lineups:
            return self._lineups[names, clashes]
        engines = [engine for name, engine in self._order if names and name in {None, *names}]
        renamed = {name: CLASH_PREFIX + name for name in clashes}

        def offered(name: str) -> str:
            return renamed.get(name, name)

        tools = {offered(tool.name): tool for engine in engines for tool in engine.tools(names)}
        guidance = "\n\n".join(filter(None, (e.guidance(names, offered) for e in engines)))
        offers = tuple(Offer(name, t.description, t.parameters) for name, t in tools.items())
        tokens = count_tokens(orjson.dumps(list(map(tuple, offers))).decode() + guidance)
        from_start = "continuity" in names or names == {"acp"}
        lineup = Lineup(names, engines, tools, offers, renamed, guidance, tokens, from_start)
        self._lineups[names, clashes] = lineup
        return lineup
