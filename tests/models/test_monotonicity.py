"""The model card's guarantees for the shipped model, on simulated patients and, if available, real ones."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark.cross_validation import run_split
from sepsislib.features import hours_since, last_value
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.attribution import get_display_name
from sepsislib.models.augmentation import mask_measurements
from sepsislib.models.explanations import PathExplainer
from sepsislib.models.monotonic_features import WORSE_WHEN_HIGH, WORSE_WHEN_LOW
from sepsislib.models.recipes import RECIPES, TRAINING_CONFIGS, TrainingConfig, fit_recipe
from sepsislib.models.serialization import load_model
from sepsislib.splits import benchmark_splits, sample_patients, split_patients
from sepsislib.variables import MEASUREMENTS, VARIABLES, VITALS
from tests.conftest import ROOT
from tests.helpers import make_cohort

PRESSURES = ["SBP", "MAP", "DBP"]
DIRECTIONS = [(name, "high") for name in WORSE_WHEN_HIGH] + [(name, "low") for name in WORSE_WHEN_LOW]


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.slow)])
def patients(request):
    if request.param == "real":
        return sample_patients(request.getfixturevalue("physionet").cohort, 1_000)
    return sample_patients(request.getfixturevalue("cohort"), 300)


@pytest.fixture(scope="module")
def short_stays(patients):
    """Stays truncated to random lengths, half of them with masked measurements."""
    lengths = np.random.default_rng(0).integers(1, 31, 60).clip(max=patients.lengths[:60])
    return mask_measurements(patients.take(np.arange(60), lengths), seed=0, fraction=0.5)


def drop_variables(stays, names):
    return replace(stays, values=stays.values.assign(**dict.fromkeys(names, np.float32("nan"))))


def predict_final_risks(model, stays, rows, name, values):
    """Return each stay's final risk (column) with variable `name` at `rows` set to each of `values` (row)."""
    copies = stays.take(np.tile(np.arange(len(stays)), len(values)))
    changed_rows = (rows + len(stays.values) * np.arange(len(values))[:, None]).ravel()
    copies.values.loc[changed_rows, name] = np.repeat(np.float32(values), len(stays))
    return model.predict_risk(copies)[copies.starts[1:] - 1].reshape(len(values), -1)


@pytest.mark.parametrize(("name", "side"), DIRECTIONS)
def test_risk_is_monotonic_in_the_latest_value(shipped_model, short_stays, name, side):
    _, _, lowest, highest, normal = VARIABLES[name]
    best, worst = (lowest, highest) if side == "high" else (highest, lowest)
    better_than_normal = [] if name in WORSE_WHEN_HIGH and name in WORSE_WHEN_LOW else [best, (best + 3 * normal) / 4]
    values = [*better_than_normal, *(normal + (worst - normal) * np.linspace(0, 1, 7) ** 3)]
    last_rows = short_stays.starts[1:] - 1
    # The latest measurement may precede the last row, so it is modified in its own row.
    latest = last_rows - hours_since(short_stays, short_stays.values[[name]]).iloc[last_rows, 0].fillna(0).to_numpy(int)
    assert (np.diff(predict_final_risks(shipped_model, short_stays, latest, name, values), axis=0) >= 0).all()


@pytest.mark.parametrize(("name", "value"), {"HR": 135, "Resp": 32, "SBP": 75, "MAP": 50, "Lactate": 6}.items())
def test_abnormal_value_increases_risk(shipped_model, short_stays, name, value):
    normal, abnormal = predict_final_risks(
        shipped_model, short_stays, short_stays.starts[1:] - 1, name, [VARIABLES[name].normal, value]
    )
    assert (abnormal > normal).all()
    assert np.median(abnormal / normal) > 1.15


def test_risk_is_invariant_to_forward_filling(shipped_model, patients):
    for hours in (4, np.inf):
        forward_filled = replace(patients, values=last_value(patients, patients.values, hours))
        np.testing.assert_array_equal(shipped_model.predict_risk(forward_filled), shipped_model.predict_risk(patients))


def compute_alarm_ratio(model, stays, dropped):
    before, after = (
        (model.predict_risk(variant) >= model.threshold).sum() for variant in (stays, drop_variables(stays, dropped))
    )
    assert before > 100
    return after / before


@pytest.mark.parametrize("dropped", VITALS)
def test_dropping_a_vital_sign_keeps_the_alarm_ratio_within_bounds(shipped_model, patients, dropped):
    minimum = 0.8 if dropped in PRESSURES else 0  # only blood pressures are imputed from other variables
    assert minimum < compute_alarm_ratio(shipped_model, patients, [dropped]) < 1.2


@pytest.mark.slow
@pytest.mark.parametrize("dropped", list(combinations(PRESSURES, 2)), ids=" ".join)
def test_dropping_two_pressures_changes_real_alarm_count_by_under_20_percent(shipped_model, physionet, dropped):
    assert 0.8 < compute_alarm_ratio(shipped_model, sample_patients(physionet.cohort, 1_000), dropped) < 1.2


def test_normal_result_and_missing_result_give_equal_risk(shipped_model):
    vitals = {"HR": 105, "Temp": 38.2, "MAP": 70, "Age": 60}
    normal_results = {name: VARIABLES[name].normal for name in MEASUREMENTS[7:]}
    np.testing.assert_array_equal(
        shipped_model.predict_risk(make_cohort([30], **vitals, **normal_results)),
        shipped_model.predict_risk(make_cohort([30], **vitals)),
    )


@pytest.mark.parametrize(
    "directory", [None, ROOT / "tests" / "compatibility" / "dc5a570" / "bedside_model"], ids=["shipped", "0.1.0"]
)
def test_explanations_cite_only_measured_variables(short_stays, directory):
    stays = drop_variables(short_stays, ["SBP", "Age"])
    reasons = pd.Series(PathExplainer(load_model(directory).ensemble, stays)(stays))
    assert reasons.str.contains("(now ", regex=False).mean() > 0.2
    assert not reasons.str.contains("not recorded|now nan|shock index").any()
    for name, latest in last_value(stays, stays.values).items():
        assert not reasons[latest.isna()].str.contains(rf"(?:^|; ){get_display_name(name)} \(").any()


def test_imputed_pressure_is_attributed_to_the_measured_one(shipped_model):
    stay = make_cohort([8], SBP=[125] * 4 + [70] * 4)
    assert PathExplainer(shipped_model.ensemble, stay)(stay)[-1] == "systolic pressure (now 70 mmHg)"


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_depends_on_seed_but_not_thread_count(cohort, recipe):
    def fit_out_of_fold(**options):
        split = split_patients(sample_patients(cohort, 200), 8)
        return fit_recipe(*split, "model", RECIPES[recipe], TrainingConfig(1_000, 5, 3), **options).out_of_fold["model"]

    single_threaded = fit_out_of_fold()
    np.testing.assert_array_equal(fit_out_of_fold(threads=3), single_threaded)
    assert not np.allclose(fit_out_of_fold(seed=1), single_threaded)


@pytest.mark.slow
@pytest.mark.parametrize(("transfer", "minimum"), {"A_to_B": 0.75, "B_to_A": 0.70}.items())
def test_bedside_recipe_transfers_between_hospitals(physionet, transfer, minimum):
    cohort = physionet.cohort
    settings = {"name": "model", "recipe": RECIPES["bedside"], "config": TRAINING_CONFIGS["bedside"]}
    train, test = benchmark_splits(cohort)[transfer]
    risk = run_split(fit_recipe, cohort, train, test, ["model"], settings).risk["model"]
    test_cohort = cohort.take(test)
    is_early = test_cohort.hour <= 60
    assert compute_auroc(test_cohort.label[is_early], risk[is_early]) >= minimum
