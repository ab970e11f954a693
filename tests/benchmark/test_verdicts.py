import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark import verdicts
from sepsislib.benchmark.verdicts import judge_claim, judge_finding, read_fidelity, read_papers

COMPLETE_PAPER = read_papers()["zhao"]._replace(data_difference="", unconsulted="")


@pytest.mark.parametrize(
    ("estimate", "high", "changes", "expected"),
    [
        (0.88, 0.89, {}, "reproduced"),  # exactly the tolerance below
        (0.99, 0.995, {}, "reproduced"),
        (0.85, 0.91, {}, "reproduced"),
        (0.879, 0.89, {}, "not reproduced"),
        (0.80, np.nan, {}, "not reproduced"),
        (0.80, 0.82, {"status": "the paper is silent"}, "inconclusive"),
        (0.80, 0.82, {"status": "we departed from it"}, "inconclusive"),
        (0.80, 0.82, {"unconsulted": "its appendix"}, "inconclusive"),
        (0.90, 0.92, {"unconsulted": "its appendix", "status": "the paper is silent"}, "reproduced"),
        (0.90, 0.92, {"data_difference": "private"}, "not comparable"),
        (0.90, 0.92, {"is_challenge": False}, "not comparable"),
        (0.90, 0.92, {"seed_count": 4}, "descriptive"),
        (np.nan, np.nan, {}, "inconclusive"),
    ],
)
def test_verdict_on_a_claim_of_090(monkeypatch, estimate, high, changes, expected):
    conditions = {"seed_count": 5, "is_challenge": True, "status": "as described"} | changes
    fidelity = pd.DataFrame({"status": ["as described", conditions.pop("status")]})
    monkeypatch.setattr(verdicts, "read_fidelity", lambda paper: fidelity)
    paper = COMPLETE_PAPER._replace(
        **{name: conditions.pop(name) for name in changes if name in COMPLETE_PAPER._fields}
    )
    assert judge_claim(paper, 0.90, estimate, high, **conditions).partition(":")[0] == expected


@pytest.mark.parametrize(
    ("paper", "low", "high", "seeds", "expected"),
    [
        ("zhao", 0.01, 0.2, 5, "supported"),
        ("zhao", -0.2, -0.01, 5, "contradicted"),
        ("zhao", -0.2, 0.01, 5, "inconclusive"),
        ("zhao", 0, 0, 5, "inconclusive"),
        ("zhao", np.nan, np.nan, 5, "inconclusive"),
        ("zhao", -0.2, -0.01, 4, "descriptive"),
        ("zargoush", -0.2, -0.01, 5, "does not hold in our implementation"),
        ("lauritsen", -0.2, -0.01, 5, "does not hold in our data"),
        ("duan", 0.01, 0.2, 5, "holds in our data"),
    ],
)
def test_a_finding_is_judged_by_its_interval_and_by_what_we_had(paper, low, high, seeds, expected):
    result = {"difference_low": low, "difference_high": high, "seeds": seeds}
    assert judge_finding(read_papers()[paper], result, is_challenge=True) == expected


def test_no_finding_is_contradicted_on_other_patients():
    result = {"difference_low": -0.2, "difference_high": -0.1, "seeds": 5}
    assert judge_finding(COMPLETE_PAPER, result, is_challenge=False) == "does not hold in our data"


@pytest.mark.parametrize("paper", read_papers())
def test_every_paper_has_a_complete_fidelity_table(paper):
    table = read_fidelity(paper)
    assert list(table) == ["paper", "ours", "status"] and table.notna().all(axis=None) and table.index.is_unique
