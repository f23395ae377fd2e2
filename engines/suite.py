"""The engines, in the order in which they run, and what each choice of them offers the model.

Only this file knows the engines by name. A choice runs the engines that it names, the last resort
(`fit`) and search and retrieval (`recall`). Where one of them needs a feature that none offers,
the first engine that does is added, with only that feature on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import orjson
from pydantic import BeforeValidator, Field

from foldline.engines.acp.engine import Acp
from foldline.engines.acp.options import AcpOptions
from foldline.engines.continuity.engine import Continuity
from foldline.engines.continuity.options import ContinuityOptions
from foldline.engines.core.engine import Engine, Offer, Options, Tool
from foldline.engines.core.errors import FoldlineError
from foldline.engines.core.features import Feature, Features
from foldline.engines.core.message import count_tokens
from foldline.engines.core.turn import Turn
from foldline.engines.digest.engine import Digest, DigestOptions
from foldline.engines.economics.scheduler import Profile, Scheduler
from foldline.engines.fit import Fit
from foldline.engines.fold.engine import Fold, FoldOptions
from foldline.engines.recall.engine import Recall
from foldline.engines.recall.options import RecallOptions

ENGINE_NAMES = ("digest", "fold", "acp", "continuity")
ALWAYS = ("fit", "recall")  # they run beside any engine
CLASH_PREFIX = "foldline_"


class LineupError(FoldlineError):
    """These engines cannot run together."""


Section = Annotated[dict[str, Any], BeforeValidator(lambda values: values or {})]
AnyCase = BeforeValidator(lambda name: str(name).lower())


class EngineOptions(Options):
    profile: Annotated[Profile, AnyCase] = "balanced"
    digest: DigestOptions = DigestOptions()
    fold: FoldOptions = FoldOptions()
    acp: AcpOptions = AcpOptions()
    continuity: ContinuityOptions = ContinuityOptions()
    recall: RecallOptions = RecallOptions()
    # Each plug-in's settings. In YAML, a section whose lines are all commented out is null.
    plugins: dict[Annotated[str, AnyCase], Section] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Lineup:
    """One choice of engines, for a client with certain tool names."""

    names: frozenset[str]
    engines: Sequence[Engine]
    features: Features
    tools: Mapping[str, Tool]  # by the name that the model sees
    offers: tuple[Offer, ...]
    renamed: Mapping[str, str]
    guidance: str
    tokens: int
    from_start: bool  # its tools do not wait for the first rewrite


class Suite:
    def __init__(self, options: EngineOptions, plugins: Mapping[str, Engine] | None = None) -> None:
        self._scheduler = Scheduler(options.profile)
        self._digest = Digest(self._scheduler, options.digest)
        self._engines: dict[str, Engine] = {
            "continuity": Continuity(options.continuity),
            "fold": Fold(self._scheduler, options.fold),
            "digest": self._digest,
            "acp": Acp(options.acp),
            **(plugins or {}),
            "fit": Fit(self._digest.shrink),
            "recall": Recall(options.recall),
        }
        self._lineups: dict[tuple[frozenset[str], frozenset[str]], Lineup] = {}

    def shrink(self, turn: Turn, tokens: int, reason: str, *, bare: bool = False) -> bool:
        """Rewrite now, to `tokens` or as near as can be. False if nothing changed.

        A `bare` rewrite quotes nothing of what it hides.
        """
        return self._digest.shrink(turn, tokens, reason, bare=bare)

    def past_floor(self, turn: Turn) -> bool:
        """Whether the conversation is long enough that it may be rewritten."""
        return turn.tokens > self._scheduler.floor(turn)

    def lineup(self, names: frozenset[str], client_tools: frozenset[str] = frozenset()) -> Lineup:
        plain = self._lineup(names, frozenset())
        clashes = client_tools.intersection(plain.tools)
        return self._lineup(names, clashes) if clashes else plain

    def _lineup(self, names: frozenset[str], clashes: frozenset[str]) -> Lineup:
        if (names, clashes) in self._lineups:
            return self._lineups[names, clashes]
        engines, features = self._choose(names)
        renamed = {name: CLASH_PREFIX + name for name in clashes}

        def offered(name: str) -> str:
            return renamed.get(name, name)

        tools: dict[str, Tool] = {}
        for engine in engines:
            for tool in engine.tools(features):
                if offered(tool.name) in tools:
                    raise LineupError(f"two engines offer a tool named {tool.name}")
                tools[offered(tool.name)] = tool
        texts = [engine.guidance(features, offered) for engine in engines]
        guidance = "\n\n".join(filter(None, texts))
        offers = tuple(Offer(name, t.description, t.parameters) for name, t in tools.items())
        lineup = Lineup(
            names=names,
            engines=engines,
            features=features,
            tools=tools,
            offers=offers,
            renamed=renamed,
            guidance=guidance,
            tokens=count_tokens(orjson.dumps(list(map(tuple, offers))).decode() + guidance),
            from_start=any(engine.from_start(features) for engine in engines),
        )
        self._lineups[names, clashes] = lineup
        return lineup

    def _choose(self, names: frozenset[str]) -> tuple[list[Engine], Features]:
        """The named engines and those that they need, in order, and the features that are on."""
        if not names:
            return [], {}
        known = list(self._engines.values())
        chosen = [engine for name, engine in self._engines.items() if name in {*names, *ALWAYS}]
        features: dict[Feature, Engine] = {}
        for engine in chosen:
            for feature in engine.offers:
                features.setdefault(feature, engine)
        for engine in chosen:  # which grows, so that an added engine's needs are met too
            for need in engine.needs:
                if need in features:
                    continue
                provider = next((other for other in known if need in other.offers), None)
                if provider is None:
                    raise LineupError(f"no engine offers {need}")
                features[need] = provider
                chosen.append(provider)
        return [engine for engine in known if engine in chosen], features
