"""The Validator and the registry against another implementation's cases."""

import json
from pathlib import Path

import msgspec
import pytest

from foldline.engines.fold.carriers import (
    CarrierEdit,
    CarrierRecord,
    CompilerOutput,
    EvidencePackage,
    Registry,
)
from foldline.engines.fold.validator import Problem, validate

pytestmark = pytest.mark.external
PARITY = Path(__file__).resolve().parents[4] / "shared" / "parity"


def cases(file, key):
    found = json.loads((PARITY / file).read_text())
    assert found[key]
    return [{"package": found.get("package")} | case for case in found[key]]


def records(values):
    return msgspec.convert(values, list[CarrierRecord])


def store(case):
    return Registry(records(case.get("store", [])), root="/testbed/")


def test_validator_reports_the_same_problems_in_the_same_order():
    for case in cases("validator.json", "cases"):
        output = msgspec.convert(case["output"], CompilerOutput)
        package = msgspec.convert(case["package"], EvidencePackage, str_keys=True)
        expected = msgspec.convert(case["expected"], list[Problem])
        assert validate(output, package, store(case)) == expected, case["name"]


def test_subjects_derive_the_same_ids():
    for case in cases("registry.json", "id"):
        derived = store(case).carrier_id(case["carrier_type"], case["subject"])
        assert derived == case["expected"], case["name"]


def test_edits_materialise_as_the_same_records():
    for case in cases("registry.json", "materialise"):
        made = store(case).materialise(
            msgspec.convert(case["edits"], list[CarrierEdit]), case["fold"]
        )
        assert made == records(case["expected"]), case["name"]


def test_records_apply_all_or_none():
    for case in cases("registry.json", "apply"):
        registry, submitted = store(case), records(case["records"])
        assert {
            "bad_record": registry.apply(submitted),
            "current": [[record.carrier_id, record.version] for record in registry.current],
            "histories": {
                r.carrier_id: [old.version for old in registry.histories.get(r.carrier_id, [])]
                for r in submitted
            },
        } == case["expected"], case["name"]
