"""The whole study in the quick profile, from a built wheel, on a hospital's private export."""

import json
import os
import re
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from sepsislib.models.networks import keras
from sepsislib.notebooks import find_notebooks
from sepsislib.plots import MAIN_MODELS, OUR_MODELS
from sepsislib.splits import sample_patients
from tests.conftest import ROOT
from tests.helpers import make_hourly_table
from tests.reporting.site_checks import check_links

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed_wheel(tmp_path_factory):
    """A directory outside the checkout, and a function that runs `sepsis` there from an unpacked wheel."""
    directory = tmp_path_factory.mktemp("installed")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, ROOT],
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")

    def run_sepsis(*arguments):
        code = "import sys, sepsislib.cli as cli; assert '/site/' in cli.__file__; sys.exit(cli.main())"
        environment = os.environ | {"PYTHONPATH": str(directory / "site")}
        process = subprocess.run(
            [sys.executable, "-c", code, *arguments], cwd=directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr

    return directory, run_sepsis


@pytest.fixture(scope="module")
def run_directory(installed_wheel, cohort):
    directory, run_sepsis = installed_wheel
    patients = sample_patients(cohort, 700)
    table = make_hourly_table(patients).assign(hospital=patients.patients["hospital"].to_numpy()[patients.patient])
    table.assign(patient_id="MRN-" + table["patient_id"]).to_csv(directory / "ward.csv", index=False)
    run_sepsis("run", "--data", "ward.csv")
    return directory / "reports" / "ward-quick"


def read_outputs(run_directory, number):
    cells = json.loads(next((run_directory / "notebooks").glob(f"{number}_*")).read_text())["cells"]
    return [output for cell in cells for output in cell.get("outputs", [])]


def test_every_notebook_records_a_finding_without_stderr_output(run_directory):
    manifest = json.loads((run_directory / "manifest.json").read_text())
    assert list(manifest["notebooks"]) == [path.stem for path in find_notebooks()]
    for name, entry in manifest["notebooks"].items():
        assert entry["finding"]
        assert not re.search(r"Too few cases|\bnan\b", entry["finding"])
        assert not [output for output in read_outputs(run_directory, name[:2]) if output.get("name") == "stderr"]
    table = pd.read_csv(run_directory / "tables" / "benchmark.csv")
    assert list(table)[:5] == ["model", "split", "utility", "auroc", "auprc"]
    assert {*MAIN_MODELS, *OUR_MODELS} <= set(table["model"])
    assert set(table["split"]) == {"cv", "A_to_B", "B_to_A"}


def test_the_site_is_self_contained_and_marks_what_is_simulated(run_directory):
    assert {page.stem for page in check_links(run_directory)} >= {path.stem for path in find_notebooks()}
    assert (
        "Simulated, not a finding."
        in json.loads((run_directory / "manifest.json").read_text())["notebooks"]["04_sepsis_labels"]["finding"]
    )


def test_simulated_events_do_not_mark_the_cohorts_findings(run_directory):
    assert (
        "Simulated"
        not in json.loads((run_directory / "manifest.json").read_text())["notebooks"]["44_lauritsen_sensitivity"][
            "finding"
        ]
    )


def test_private_patients_and_local_paths_stay_out_of_the_report(run_directory):
    for path in run_directory.rglob("*.*"):
        if path.is_file():
            assert not re.search(rb"MRN-|" + re.escape(os.fsencode(run_directory.parent.parent)), path.read_bytes()), (
                path
            )
    patient_level_figures = {"41_shap_patients", "41_shap_summary", "41_shap_dependence", "15_timeline", "23_patients"}
    patient_level_figures |= {
        "11_one_patient",
        "12_one_patient",
        "13_one_window",
        "14_one_patient",
        "45_filling",
        "24_noise",
        "24_filling",
    }
    patient_level_figures |= {"17_look_back", "17_one_patient"}
    assert not patient_level_figures & {path.stem for path in (run_directory / "figures").iterdir()}


def load_layers(run_directory, model, layer_type):
    return [
        layer
        for layer in keras.saving.load_model(run_directory / "models" / f"{model}.keras", compile=False).layers
        if type(layer).__name__ == layer_type
    ]


def test_zargoush_model_has_the_published_layers(run_directory):
    (bidirectional,) = load_layers(run_directory, "zargoush_bilstm", "Bidirectional")
    assert (bidirectional.forward_layer.units, bidirectional.forward_layer.activation.__name__) == (130, "tanh")
    assert bidirectional.input.shape[-1] == 25
    assert [
        (layer.units, layer.activation.__name__) for layer in load_layers(run_directory, "zargoush_bilstm", "Dense")
    ] == [
        (15, "elu"),
        (1, "sigmoid"),
    ]
    assert [layer.rate for layer in load_layers(run_directory, "zargoush_bilstm", "Dropout")] == [0.5]
    assert load_layers(run_directory, "zargoush_bilstm", "BatchNormalization")


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_sakri_model_has_the_published_layers(run_directory):
    model = keras.saving.load_model(run_directory / "models" / "sakri_cnn_bdlstm.keras")
    assert [type(layer).__name__ for layer in model.layers][1:] == [
        *("Conv1D", "MaxPooling1D", "Bidirectional", "Dropout", "Dense", "Softmax", "Concatenate", "Dense", "Dense")
    ]
    assert (model.layers[1].activation.__name__, model.layers[4].rate, model.loss) == (
        "relu",
        0.5,
        "binary_crossentropy",
    )
    assert float(model.optimizer.learning_rate) == pytest.approx(1e-3)


def test_lauritsen_model_has_the_published_layers(run_directory):
    assert load_layers(run_directory, "lauritsen_cnn_lstm", "Dense")[0].name == "projection"
    assert [layer.padding for layer in load_layers(run_directory, "lauritsen_cnn_lstm", "Conv1D")] == [
        "causal",
        "causal",
    ]
    assert len(load_layers(run_directory, "lauritsen_cnn_lstm", "LSTM")) == 1


def test_duan_model_has_the_published_layers(run_directory):
    convolutions = load_layers(run_directory, "duan_hybrid", "Conv2D")
    assert [(layer.filters, layer.kernel_size) for layer in convolutions] == [
        (64, (2, 1)),
        (32, (2, 1)),
        (32, (2, 1)),
        (1, (1, 1)),
    ]
    assert [layer.units for layer in load_layers(run_directory, "duan_hybrid", "GRU")] == [40, 40]
    assert (convolutions[0].kernel_regularizer.l1, convolutions[0].kernel_regularizer.l2) == pytest.approx((1e-6, 1e-5))
    assert load_layers(run_directory, "duan_hybrid", "GaussianNoise")


def test_the_wheel_predicts_with_its_shipped_model(installed_wheel):
    directory, run_sepsis = installed_wheel
    (directory / "one.psv").write_text("HR|Temp|ICULOS\n80|36.8|1\n130|39.5|2\n")
    run_sepsis("predict", "one.psv", "--out", "risks.csv")
    risks = pd.read_csv(directory / "risks.csv")
    assert list(risks) == ["patient_id", "hour", "risk", "alarm", "alert"]
    assert risks["risk"][0] < risks["risk"][1]
