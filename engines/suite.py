"""The engines, in the order in which they run, and what each choice of them offers the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import orjson
from pydantic import BeforeValidator

from foldline.engines.acp.engine import Acp, AcpOptions
from foldline.engines.continuity.engine import Continuity, ContinuityOptions
from foldline.engines.core.engine import Engine, Offer, Options, Tool
from foldline.engines.core.features import Feature, Features
from foldline.engines.core.message import count_tokens
from foldline.engines.core.turn import Turn
from foldline.engines.digest.engine import Digest, DigestOptions
from foldline.engines.economics.scheduler import Profile, Scheduler
from foldline.engines.fit import Fit
from foldline.engines.fold.engine import Fold, FoldOptions
from foldline.engines.recall.engine import Recall, RecallOptions

EngineName = Literal["digest", "fold", "acp", "continuity"]
ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)
ALWAYS = ("fit", "recall")  # they run beside any engine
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
    features: Features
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
        fold = Fold(self.scheduler, options.fold)
        # Until these two declare their own.
        self.digest.offers = self.digest.offers or (
            Feature.SCHEDULE,
            Feature.RECORD,
            Feature.LANDING,
        )
        fold.offers = fold.offers or (Feature.SCHEDULE, Feature.CHECKPOINTS)
        fold.needs = fold.needs or (Feature.LANDING,)
        self._engines: dict[str, Engine] = {
            "continuity": Continuity(options.continuity),
            "fold": fold,
            "digest": self.digest,
            "acp": Acp(options.acp, options.continuity),
            "fit": Fit(self.digest),
            "recall": Recall(options.recall, options.continuity),
        }
        self._lineups: dict[tuple[frozenset[str], frozenset[str]], Lineup] = {}

    def shrink(self, turn: Turn, tokens: int, reason: str, *, bare: bool = False) -> bool:
        """Rewrite now, to `tokens` or as near as can be. False if nothing changed.

        A `bare` rewrite quotes nothing of what it hides.
        """
        return self.digest.shrink(turn, tokens, reason, bare=bare)

    def past_floor(self, turn: Turn) -> bool:
        """Whether the conversation is long enough that it may be rewritten."""
        return turn.tokens > self.scheduler.floor(turn)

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

        tools = {offered(tool.name): tool for engine in engines for tool in engine.tools(features)}
        guidance = "\n\n".join(filter(None, (e.guidance(features, offered) for e in engines)))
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
                if need not in features:
                    features[need] = next(other for other in known if need in other.offers)
                    chosen.append(features[need])
        return [engine for engine in known if engine in chosen], features
