"""The published resamples and risks reproduce the published metrics without training."""

import pandas as pd
import pytest

from sepsislib.benchmark.resample_files import read_resample_files
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.plots import OUR_MODELS
from sepsislib.scoreboard.compare import compare
from sepsislib.tables import with_interval
from tests.conftest import ROOT

pytestmark = pytest.mark.published


def read_cv_results():
    return pd.read_csv(PUBLISHED / "tables" / "benchmark.csv").query("split == 'cv'").set_index("model")


def test_every_published_entry_has_its_resamples():
    entries, table = read_resample_files(PUBLISHED), read_cv_results()
    assert sorted(entry.model for entry in entries) == sorted(table.index)
    assert len({entry.basis for entry in entries}) == 1
    for model, _, draws, _ in entries:
        assert set(draws["split"]) >= {"cv", "cv_pooled", "A_to_B", "B_to_A", "fold_5"}
        assert draws.query("split == 'cv'")["auroc"].iloc[0] == pytest.approx(table.loc[model, "auroc"], abs=1e-6)


@pytest.mark.parametrize("model", OUR_MODELS)
def test_published_risks_reproduce_the_readme_metrics_and_raise_no_flag(real_data, model):
    risks, row = PUBLISHED / "risks" / f"{model}.parquet", read_cv_results().loc[model]
    assert risks.stat().st_size < 2e6
    result = compare(str(real_data / "physionet2019"), risks)
    for metric in ("utility", "auroc", "auprc", "auroc_within_hour", "caught", "false_alarms_per_day"):
        for name in (metric, f"{metric}_low", f"{metric}_high"):
            assert result[name] == pytest.approx(row[name], abs=5e-4)
    for metric in ("utility", "auroc"):
        assert with_interval(row, metric) in (ROOT / "README.md").read_text()
    assert not result["flags"] and set(result["passed"]) == {"follows_record_end", "too_good"}
