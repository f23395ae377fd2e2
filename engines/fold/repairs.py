"""The bookkeeping that the runtime does for the roles, before the Validator sees their work."""

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from foldline.engines.fold.carriers import (
    Candidate,
    CarrierEdit,
    CarrierRecord,
    Claim,
    CompileRequest,
    ExecutionContext,
    Registry,
    TrackerOutput,
)
from foldline.engines.fold.checkpoint import line
from foldline.engines.fold.validator import has_words

CANDIDATES = 32
OBLIGATIONS = 16


def upserted(
    candidates: Iterable[Candidate], updates: Iterable[Candidate], step: int
) -> tuple[Candidate, ...]:
    """The most recently revised candidates, with these updates made as of `step`."""
    by_id = {candidate.candidate_id: candidate for candidate in candidates}
    for update in updates:
        earlier = by_id.pop(update.candidate_id, None)
        by_id[update.candidate_id] = replace(
            update,
            description=line(update.description, 60),
            first_seen_step=earlier.first_seen_step if earlier else step,
            last_revised_step=step,
        )
    return tuple(by_id.values())[-CANDIDATES:]


def selected(
    output: TrackerOutput, candidates: Iterable[Candidate], limit: int
) -> list[tuple[Candidate, CompileRequest]]:
    by_id = {candidate.candidate_id: candidate for candidate in candidates}
    requests = {r.candidate_id: r for r in output.compile_requests if r.candidate_id in by_id}
    return [(by_id[key], request) for key, request in requests.items()][:limit]


def prior_records(candidates: Iterable[Candidate], store: Registry) -> tuple[CarrierRecord, ...]:
    """The carriers that the candidates target, or would collide with."""
    ids = (
        carrier_id
        for c in candidates
        for carrier_id in (
            c.target_carrier_id or "",
            store.carrier_id(c.provisional_type, c.subject),
        )
    )
    return tuple(filter(None, map(store.get, dict.fromkeys(ids))))


def resolved(context: ExecutionContext, ids: Collection[str]) -> ExecutionContext:
    marked = (replace(o, resolved=o.obligation_id in ids) for o in context.owed)
    return replace(context, obligations=tuple(marked))


def restored(written: ExecutionContext | None, before: ExecutionContext) -> ExecutionContext:
    """The Compiler's context, with the open obligations that it left out and did not resolve."""
    if written is None or written == ExecutionContext():
        return replace(before, current_focus=(), immediate_continuation=())
    written = ExecutionContext(
        tuple(filter(has_words, written.current_focus)),
        tuple(filter(has_words, written.active_constraints)),
        tuple(owed for owed in written.obligations if owed.resolved or has_words(owed.text)),
        tuple(filter(has_words, written.immediate_continuation)),
    )
    named = {obligation.obligation_id for obligation in written.obligations}
    vanished = [obligation for obligation in before.owed if obligation.obligation_id not in named]
    room = max(OBLIGATIONS - len(written.owed), 0)
    return replace(written, obligations=(*written.obligations, *vanished[:room]))


def numbered(edit: CarrierEdit) -> CarrierEdit:
    """The edit less its blank claims, numbered afresh if their ids do not tell them apart."""
    edit = replace(edit, claims=tuple(c for c in edit.claims if has_words(c.proposition)))
    if len({claim.claim_id for claim in edit.claims} - {""}) == len(edit.claims):
        return edit
    claims = (replace(claim, claim_id=f"K{n}") for n, claim in enumerate(edit.claims, 1))
    return replace(edit, claims=tuple(claims))


def unchanged(claim: Claim, prior: CarrierRecord | None) -> Claim | None:
    """The claim of the prior record that this one repeats."""
    said = (claim.proposition, claim.value)
    earlier = prior.claims if prior else ()
    return next((old for old in earlier if (old.proposition, old.value) == said), None)


def authorised(
    edits: Iterable[CarrierEdit], store: Registry, citable: Callable[[int], bool]
) -> Iterator[int]:
    """The cited steps that count as evidence, though the Tracker did not ask for them."""
    for edit in edits:
        for claim in edit.claims:
            old = unchanged(claim, store.get(store.edit_id(edit)))
            earlier = old.source_steps if old else ()
            yield from (step for step in claim.source_steps if step in earlier or citable(step))
