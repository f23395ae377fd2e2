"""The Validator: whether the Compiler's output may be committed. It does not judge truth."""

from collections.abc import Iterator

from msgspec import Struct

from foldline.engines.fold.carriers import CarrierEdit, CompilerOutput, EvidencePackage, Registry

RULES = {
    1: "the Compiler abstained",
    2: "there are no edits",
    3: "its candidate was not selected",
    4: "its carrier is already edited in this fold",
    5: "it creates a carrier that exists",
    6: "it creates a carrier, yet has a base version",
    7: "it updates an unknown carrier",
    8: "its type and subject name another carrier",
    9: "its base version is not the current one",
    10: "it changes nothing",
    11: "it cites steps outside the evidence",
    12: "it is blank",
}


class Problem(Struct, frozen=True):
    rule: int
    edit: int | None = None
    claim_id: str | None = None
    steps: tuple[int, ...] = ()

    def __str__(self) -> str:
        edit = "" if self.edit is None else f"edit {self.edit + 1}: "
        claim = f" ({self.claim_id}: {', '.join(map(str, self.steps))})" if self.steps else ""
        return edit + RULES[self.rule] + claim


def validate(output: CompilerOutput, package: EvidencePackage, store: Registry) -> list[Problem]:
    problems = [Problem(1)] if output.abstain_reason else []
    if not output.carrier_edits:
        problems.append(Problem(2))
    selected = {candidate.candidate_id for candidate in package.candidates}
    edited = set()
    for index, edit in enumerate(output.carrier_edits):
        if edit.candidate_id not in selected:
            problems.append(Problem(3, index))
        if store.edit_id(edit) in edited:
            problems.append(Problem(4, index))
        edited.add(store.edit_id(edit))
        problems += (Problem(rule, index) for rule in _bookkeeping(edit, store))
        for claim in edit.claims:
            if outside := set(claim.source_steps).difference(package.evidence):
                problems.append(Problem(11, index, claim.claim_id, tuple(sorted(outside))))
        if is_blank(edit):
            problems.append(Problem(12, index))
    return problems


def is_blank(edit: CarrierEdit) -> bool:
    """Whether it has no subject, or says nothing of it."""
    said = [edit.summary, *(claim.proposition for claim in edit.claims)]
    return not edit.subject.strip() or not any(map(has_words, said))


def has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)


def _bookkeeping(edit: CarrierEdit, store: Registry) -> Iterator[int]:
    current = store.get(store.edit_id(edit))
    if not edit.carrier_id:
        if current:
            yield 5
        if edit.base_version is not None:
            yield 6
    elif current is None:
        yield 7
    elif store.carrier_id(edit.carrier_type, edit.subject) != edit.carrier_id:
        yield 8
    elif edit.base_version != current.version:
        yield 9
    elif (edit.summary, edit.conditions, edit.claims) == (
        current.summary,
        current.conditions,
        current.claims,
    ):
        yield 10
