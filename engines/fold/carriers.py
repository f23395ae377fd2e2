"""What a fold is made of, and the registry that gives carriers their ids and versions.

A step is the number of a ref: step 12 is `m00012`.
"""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct

CarrierType = Literal["agreement", "external_object", "information_product", "situated_state"]
Verdict = Literal["supported", "contradicted", "unknown"]
# What a later step did to a claim, mildest first. `changed`: its file did, perhaps elsewhere.
Effect = Literal["changed", "stale", "overruled"]


class Claim(Struct, frozen=True, omit_defaults=True):
    claim_id: str
    proposition: str
    value: str | None = None
    source_steps: tuple[int, ...] = ()
    evidence_refs: tuple[str, ...] = ()
    retracted: bool = False


class Candidate(Struct, frozen=True, omit_defaults=True):
    candidate_id: str
    provisional_type: CarrierType
    subject: str
    description: str = ""
    supporting_steps: tuple[int, ...] = ()
    target_carrier_id: str | None = None
    first_seen_step: int = 0
    last_revised_step: int = 0


class CarrierEdit(Struct, frozen=True):
    candidate_id: str
    carrier_type: CarrierType
    subject: str
    summary: str
    carrier_id: str | None = None
    base_version: int | None = None
    conditions: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()


class CarrierRecord(Struct, frozen=True, omit_defaults=True):
    carrier_id: str
    version: int
    carrier_type: CarrierType
    subject: str
    summary: str
    committed_at_fold: int
    predecessor_version: int | None = None
    conditions: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()


class Obligation(Struct, frozen=True, omit_defaults=True):
    obligation_id: str
    text: str
    source_steps: tuple[int, ...] = ()
    resolved: bool = False


class ExecutionContext(Struct, frozen=True, omit_defaults=True):
    current_focus: tuple[str, ...] = ()
    active_constraints: tuple[str, ...] = ()
    obligations: tuple[Obligation, ...] = ()
    immediate_continuation: tuple[str, ...] = ()

    @property
    def owed(self) -> list[Obligation]:
        return [obligation for obligation in self.obligations if not obligation.resolved]


class Check(Struct, frozen=True):
    check_name: str
    target: str
    expected: str | None = None


class CheckResult(Struct, frozen=True, omit_defaults=True):
    check_name: str
    target: str
    verdict: Verdict
    observation: str
    step: int = 0  # the one that decided it


class CompileRequest(Struct, frozen=True):
    candidate_id: str
    evidence_steps: tuple[int, ...] = ()
    checks: tuple[Check, ...] = ()


class TrackerOutput(Struct, frozen=True):
    candidate_updates: tuple[Candidate, ...] = ()
    compile_requests: tuple[CompileRequest, ...] = ()
    resolved_obligation_ids: tuple[str, ...] = ()


class CompilerOutput(Struct, frozen=True):
    carrier_edits: tuple[CarrierEdit, ...] = ()
    execution_context: ExecutionContext | None = None
    abstain_reason: str | None = None


class EvidencePackage(Struct, frozen=True):
    candidates: tuple[Candidate, ...] = ()
    prior_records: tuple[CarrierRecord, ...] = ()
    evidence: dict[int, str] = {}
    check_results: tuple[CheckResult, ...] = ()


class Grounding(Struct, frozen=True, omit_defaults=True):
    """What the log says of a claim, or of a carrier's subject."""

    verdict: Verdict
    since: int  # the position after which a write makes it stale
    stale_step: int = 0  # the step that made it stale, or that contradicted it
    reason: str = ""  # what happened in that step
    effect: Effect = "stale"  # of that step, unless the claim is contradicted
    doubt: str = ""  # why the verdict is `unknown`

    @property
    def gravity(self) -> int:
        """0 if no later step bears on the claim, and more the more that one does."""
        return 1 + get_args(Effect).index(self.effect) if self.stale_step else 0


SUBJECT = ""  # in place of a claim's id
Groundings = dict[str, Grounding]  # one carrier's, by claim id


def normal_path(path: str, root: str) -> str:
    prefix = root.rstrip("/") + "/" if root else "./"
    return posixpath.normpath(path.strip().removeprefix(prefix))


class Registry:
    """Every version of every carrier. Paths under `root` are named from there."""

    def __init__(self, records: Iterable[CarrierRecord] = (), root: str = "") -> None:
        self.root = root
        self.histories: dict[str, list[CarrierRecord]] = {}
        self._write(records)

    def carrier_id(self, carrier_type: CarrierType, subject: str) -> str:
        if carrier_type == "external_object":
            return f"{carrier_type}:{normal_path(subject, self.root)}"
        return f"{carrier_type}:{' '.join(subject.split())}"

    def edit_id(self, edit: CarrierEdit) -> str:
        return edit.carrier_id or self.carrier_id(edit.carrier_type, edit.subject)

    def get(self, carrier_id: str) -> CarrierRecord | None:
        history = self.histories.get(carrier_id)
        return history[-1] if history else None

    @property
    def current(self) -> list[CarrierRecord]:
        return [history[-1] for history in self.histories.values()]

    def materialise(self, edits: Iterable[CarrierEdit], fold: int) -> list[CarrierRecord]:
        records = []
        for edit in edits:
            carrier_id = self.edit_id(edit)
            version, predecessor = self._next(carrier_id)
            records.append(
                CarrierRecord(
                    carrier_id, version, edit.carrier_type, edit.subject, edit.summary, fold,
                    predecessor, edit.conditions, edit.claims,
                )
            )  # fmt: skip
        return records

    def apply(self, records: Sequence[CarrierRecord]) -> int | None:
        """Write all of the records, or return the index of one that breaks its chain."""
        seen = set()
        for index, record in enumerate(records):
            link = (record.version, record.predecessor_version)
            if link != self._next(record.carrier_id) or record.carrier_id in seen:
                return index
            seen.add(record.carrier_id)
        self._write(records)
        return None

    def _next(self, carrier_id: str) -> tuple[int, int | None]:
        current = self.get(carrier_id)
        return (current.version + 1, current.version) if current else (1, None)

    def _write(self, records: Iterable[CarrierRecord]) -> None:
        for record in records:
            self.histories.setdefault(record.carrier_id, []).append(record)
