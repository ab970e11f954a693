"""Risks do not depend on an export's layout, units, time format or row order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import sepsislib
from sepsislib.ingestion.export import files, names, reader, spill
from sepsislib.models.serialization import load_model
from sepsislib.variables import VARIABLES
from tests.helpers import make_hourly_table

VITAL_NAMES = ["HR", "O2Sat", "Temp", "SBP", "Resp", "FiO2"]
LAB_NAMES = ["Creatinine", "Glucose", "Lactate", "WBC", "Platelets"]
TIME_FORMATS = [
    "hours",
    "minutes",
    "durations",
    "plain",
    "European",
    "date and time",
    "+05:30",
    "-07:00",
    "Europe/London",
]


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module")
def table(cohort):
    table = make_hourly_table(cohort.take(np.arange(6)))
    return table[["patient_id", "ICULOS", "Age", "Gender", *VITAL_NAMES, *LAB_NAMES]].round(2).fillna({"HR": 80})


@pytest.fixture(scope="module")
def risks(table, shipped_model):
    return sepsislib.predict(table, shipped_model)


def randomize_names_and_units(table, rng):
    """Return `table` with a random name and unit for each variable, and each column's unit."""
    columns, units = {}, {}
    for name in VITAL_NAMES + LAB_NAMES:
        spellings = [
            text
            for text, meaning in (names.load_spellings() | names.load_loinc_codes()).items()
            if meaning.name == name
        ]
        header, unit = str(rng.choice(spellings)), str(rng.choice(list(names.get_units(name))))
        unit = names.lookup_name(header).unit or unit
        shift = 32 * (unit == "F")
        columns[header], units[header] = table[name] / names.get_factor(name, unit) + shift, unit
    return pd.DataFrame(columns), units


def build_time_columns(hour, time_format, rng):
    """Return time columns with a random minute in each `hour`. The stays span the start of DST in London."""
    minutes = pd.Series(60 * hour - rng.integers(1, 60, len(hour)))
    if time_format in ("hours", "minutes", "durations"):
        forms = {"hours": ("hour", minutes / 60), "minutes": ("time (min)", minutes)}
        return dict([forms.get(time_format, ("time", pd.to_timedelta(minutes, unit="m")))])
    zone = time_format if time_format[0] in "+-" or "/" in time_format else None
    time = pd.Timestamp("2024-03-30 13:00", tz=zone) + pd.to_timedelta(minutes, unit="m")
    if time_format == "date and time":
        return {"date": time.dt.strftime("%Y-%m-%d"), "time": time.dt.strftime("%H%M")}
    return {"time": time.dt.strftime("%d.%m.%Y %H:%M") if time_format == "European" else time}


def build_table(keys, values, units, is_long):
    if not is_long:
        return pd.concat([keys, values.rename(columns=lambda name: f"{name} ({units[name]})")], axis=1)
    rows = pd.concat([keys, values], axis=1).melt(list(keys)).dropna(subset="value")
    return rows.assign(unit=rows["variable"].map(units))


def write_shuffled(table, stem, rng):
    table = table.sample(frac=1, random_state=rng)[rng.permutation(table.columns)]
    file_format = rng.choice(["parquet", "csv", "European csv", "tsv.gz"])
    if file_format == "parquet":
        table.to_parquet(path := stem.with_suffix(".parquet"), index=False)
    else:
        csv_options = {"csv": {}, "European csv": {"sep": ";", "decimal": ","}, "tsv.gz": {"sep": "\t"}}[file_format]
        table.to_csv(
            path := stem.with_suffix(f".{file_format.split()[-1]}"), index=False, float_format="%.9f", **csv_options
        )
    return path


@pytest.mark.slow
@settings(phases=[Phase.generate])  # a seed cannot be shrunk
@given(
    seed=st.integers(0, 10**6),
    time_format=st.sampled_from(TIME_FORMATS),
    is_long=st.booleans(),
    is_multi_table=st.booleans(),
)
def test_any_layout_units_zone_and_order_give_the_same_risks(
    table, risks, shipped_model, tmp_path_factory, seed, time_format, is_long, is_multi_table
):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("export")
    values, units = randomize_names_and_units(table, rng)
    keys = pd.DataFrame(
        {"patient_id": table["patient_id"], **build_time_columns(table["ICULOS"].to_numpy(), time_format, rng)}
    )
    context = table[["patient_id", "Age", "Gender"]]
    if is_multi_table:
        source = directory
        write_shuffled(context.drop_duplicates(), directory / "stays", rng)
        write_shuffled(build_table(keys, values.iloc[:, : len(VITAL_NAMES)], units, is_long), directory / "chart", rng)
        write_shuffled(
            build_table(keys, values.iloc[:, len(VITAL_NAMES) :], units, not is_long), directory / "labs", rng
        )
    else:
        units |= {"Age": VARIABLES["Age"].unit, "Gender": "0 or 1"}
        source = write_shuffled(
            build_table(keys, values.join(context[["Age", "Gender"]]), units, is_long), directory / "all", rng
        )
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:  # as if the export were large
            patch.setattr(files, "CHUNK_CELLS", 2_000)
            patch.setattr(reader, "BATCH_CELLS", 2_000)
            patch.setattr(spill, "MAX_MEMORY_BYTES", 5_000)
        actual = sepsislib.predict(source, shipped_model)
    pd.testing.assert_frame_equal(actual[list(risks)], risks, check_exact=True)
