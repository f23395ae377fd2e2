"""What folds keep in a log. Each record holds one fold's changes, never the whole state."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from foldline.engines.core.log import Log
from foldline.engines.core.records import Block
from foldline.engines.core.refs import Ref
from foldline.engines.core.turn import Turn
from foldline.engines.fold.carriers import (
    SUBJECT,
    Candidate,
    CarrierRecord,
    Claim,
    ExecutionContext,
    Grounding,
    Groundings,
    Registry,
    Verdict,
)

ATTEMPT = "fold.attempt"
TRACKED = "fold.scan"
COMMIT = "fold.commit"
RECHECK = "fold.recheck"
REQUEST = "fold.request"

Outcome = Literal["unfinished", "committed", "rejected", "failed"]


class Dropped(Struct, frozen=True):
    """A claim or an edit that the log contradicted."""

    subject: str
    text: str
    reason: str


class FoldEvent(Struct, frozen=True):
    """An attempt, stored as it starts and again as it ends, so that a crash also backs off."""

    attempt: int
    time: float
    log_offset: int  # the branch's length
    tail_messages: int
    tail_tokens: int
    plans: int  # how many the log had, and likewise requests
    requests: int
    urgent: bool
    failures: int  # in a row, this one included
    outcome: Outcome = "unfinished"
    reason: str = ""
    cost: float = 0.0  # in plain input tokens
    carrier_ids: tuple[str, ...] = ()
    block: int = 0  # its checkpoint
    dropped: tuple[Dropped, ...] = ()


class Tracked(Struct, frozen=True):
    """How far the Tracker has read, and what it found. This survives a rejected fold."""

    position: int = 0
    candidates: tuple[Candidate, ...] = ()


class Commit(Struct, frozen=True):
    block: int
    blocks_read: int  # how many the log had when the fold began
    records: list[CarrierRecord]
    groundings: dict[str, Groundings]  # those that changed, by carrier id
    context: ExecutionContext


class Recheck(Struct, frozen=True):
    """The groundings that had changed by the newest rewrite, since the fold behind `block`."""

    block: int
    groundings: dict[str, Groundings]


class Checkpoint(NamedTuple):
    block: int
    stop: int

    @property
    def ref(self) -> str:
        return str(Ref("b", self.block))


@dataclass(slots=True)
class Carried:
    """The state that a branch's commits add up to."""

    registry: Registry  # with every version
    live: Registry  # less what the agent dropped in a handoff
    context: ExecutionContext = field(default_factory=ExecutionContext)
    groundings: dict[tuple[str, int], Groundings] = field(default_factory=dict)
    folds: dict[int, Checkpoint] = field(default_factory=dict)  # by number, from 1

    def add(self, commit: Commit, stop: int, *, dropped: bool = False) -> None:
        if self.registry.apply(commit.records) is not None:
            raise ValueError(f"The fold behind b{commit.block} breaks a carrier's version chain.")
        self.folds[len(self.folds) + 1] = Checkpoint(commit.block, stop)
        if not dropped:
            self.context = commit.context
            for record in commit.records:
                self.live.histories[record.carrier_id] = [record]
        self.reground(commit.groundings, self.registry if dropped else self.live)

    def reground(self, groundings: dict[str, Groundings], registry: Registry) -> None:
        for carrier_id, changed in groundings.items():
            if current := registry.get(carrier_id):
                self.grounded(current).update(changed)

    def standing(self, record: CarrierRecord) -> list[Claim]:
        """Its claims that are neither retracted nor contradicted."""
        groundings = self.grounded(record)
        claims = [claim for claim in record.claims if not claim.retracted]
        return [claim for claim in claims if groundings[claim.claim_id].verdict != "contradicted"]

    def grounded(self, record: CarrierRecord) -> Groundings:
        return self.groundings.setdefault((record.carrier_id, record.version), {})


def handoffs(turn: Turn) -> list[Block]:
    """Newest first, less those that a return to an earlier checkpoint has undone."""
    found: list[Block] = []
    for block in turn.log.eligible(turn.branch):
        if block.kind == "handoff" and not (found and found[-1].start < block.stop):
            found.append(block)
    return found


def carried(turn: Turn, root: str = "", until: int | None = None) -> Carried:
    """`until` is the checkpoint of the last fold to count."""
    state = Carried(Registry(root=root), Registry(root=root))
    drops = handoffs(turn)
    for _, commit in reversed(list(turn.states(COMMIT, Commit))):
        block = turn.log.blocks[commit.block]
        dropped = any(d.number > commit.blocks_read and d.start < block.stop for d in drops)
        state.add(commit, block.stop, dropped=dropped)
        if commit.block == until:
            break
    return state


def request_fold(turn: Turn) -> None:
    """Ask for a fold once the branch's next request has been answered."""
    turn.keep_state(REQUEST, None)


def requested(turn: Turn, last: FoldEvent | None) -> bool:
    requests = turn.log.states.get(REQUEST, [])[last.requests if last else 0 :]
    return any(turn.log.on(turn.branch, request.at) for request in requests)


def rewrites_since(turn: Turn, event: FoldEvent) -> int:
    return sum(turn.log.on(turn.branch, plan.at) for plan in turn.log.plans[event.plans :])


def landed(log: Log, event: FoldEvent) -> bool:
    """Whether one of the next few rewrites, on any branch, used the attempt's checkpoint."""
    covers = (cover for plan in log.plans[event.plans : event.plans + 8] for cover in plan.covers)
    return any(event.block in (cover.block, *log.blocks[cover.block].children) for cover in covers)


def pending(turn: Turn, event: FoldEvent) -> bool:
    """Whether its checkpoint awaits a rewrite. One rewrite may have come while it was written."""
    return bool(event.block) and not landed(turn.log, event) and rewrites_since(turn, event) < 2


def urgent(turn: Turn) -> bool:
    """Whether a checkpoint should land now, without waiting for the scheduler."""
    last = turn.latest(ATTEMPT, FoldEvent)
    return last is not None and last.urgent and pending(turn, last)


class ClaimStatus(Struct, frozen=True):
    claim_id: str
    proposition: str
    value: str | None
    verdict: Verdict
    refs: list[str]
    evidence_refs: tuple[str, ...]
    stale_since: str  # the ref of a later write, if there is one
    retracted: bool
    reason: str  # why it is unverified, out of date or contradicted


class VersionStatus(Struct, frozen=True):
    version: int
    block: str
    summary: str
    conditions: tuple[str, ...]
    verdict: Verdict
    stale_since: str
    claims: list[ClaimStatus]


class CarrierStatus(Struct, frozen=True):
    carrier_id: str
    carrier_type: str
    subject: str
    dropped: bool  # by a handoff
    versions: list[VersionStatus]  # oldest first


class FoldStatus(Struct, frozen=True):
    carriers: list[CarrierStatus]
    context: ExecutionContext
    attempts: list[FoldEvent]  # oldest first
    requested: bool
    rewrites: int
    landed: int  # rewrites that brought in a new checkpoint


def fold_status(turn: Turn) -> FoldStatus:
    """Everything that folds hold on the turn's branch."""
    state = carried(turn)
    recheck = turn.latest(RECHECK, Recheck)
    if recheck and recheck.block == state.folds[len(state.folds)].block:
        state.reground(recheck.groundings, state.live)
    # An attempt's end takes the place of its start.
    attempts = reversed(list(turn.states(ATTEMPT, FoldEvent)))
    events = {(stored.at, event.attempt): event for stored, event in attempts}
    carriers = [
        CarrierStatus(
            carrier_id,
            history[-1].carrier_type,
            history[-1].subject,
            state.live.get(carrier_id) is None,
            [_version(state, record) for record in history],
        )
        for carrier_id, history in state.registry.histories.items()
    ]
    plans = [plan for plan in turn.log.plans if turn.log.on(turn.branch, plan.at)]
    waiting = {event.block for event in events.values()}
    landings = 0
    for plan in plans:
        used = {n for c in plan.covers for n in (c.block, *turn.log.blocks[c.block].children)}
        landings += not waiting.isdisjoint(used)
        waiting -= used
    asked = requested(turn, turn.latest(ATTEMPT, FoldEvent))
    return FoldStatus(carriers, state.context, list(events.values()), asked, len(plans), landings)


def step_ref(step: int) -> str:
    return str(Ref("m", step)) if step else ""


def why(grounding: Grounding) -> str:
    """What outdated or contradicted a claim; empty if nothing has."""
    if not grounding.stale_step:
        return ""
    return f"{grounding.reason or 'a file changed'} ({step_ref(grounding.stale_step)})"


def _stale_since(grounding: Grounding) -> str:
    if grounding.verdict == "contradicted" or grounding.effect == "changed":
        return ""
    return step_ref(grounding.stale_step)


def _reason(grounding: Grounding) -> str:
    reasons = [why(grounding)]
    if grounding.verdict == "unknown":
        reasons.insert(0, grounding.doubt or "the log does not confirm it")
    return "; ".join(filter(None, reasons))


def _version(state: Carried, record: CarrierRecord) -> VersionStatus:
    def grounding(key: str) -> Grounding:
        return state.grounded(record).get(key, Grounding("unknown", 0))

    claims = [
        ClaimStatus(
            claim.claim_id,
            claim.proposition,
            claim.value,
            grounding(claim.claim_id).verdict,
            list(map(step_ref, claim.source_steps)),
            claim.evidence_refs,
            _stale_since(grounding(claim.claim_id)),
            claim.retracted,
            _reason(grounding(claim.claim_id)),
        )
        for claim in record.claims
    ]
    subject = grounding(SUBJECT)
    return VersionStatus(
        record.version,
        state.folds[record.committed_at_fold].ref,
        record.summary,
        record.conditions,
        subject.verdict,
        step_ref(subject.stale_step),
        claims,
    )
