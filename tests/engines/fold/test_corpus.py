"""The Grounder on claims made from recorded sessions."""

from pathlib import Path

import pytest

from bench.grounding import KINDS, measure

CORPUS = Path(__file__).resolve().parents[4] / "shared" / "corpus"


@pytest.mark.external
def test_true_claims_are_never_contradicted_and_falsified_ones_are_not_supported():
    counts = measure(sorted(CORPUS.glob("*.json.gz")))
    for kind in KINDS:
        total = sum(count for key, count in counts.items() if key[:2] == (kind, True))
        assert total > 50
        assert counts[kind, True, "contradicted"] == 0
        assert counts[kind, True, "supported"] >= 0.75 * total
        assert counts[kind, False, "supported"] <= 0.05 * total
