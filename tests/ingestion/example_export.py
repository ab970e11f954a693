"""Write sepsislib/example_export from the simulator: `python -m tests.ingestion.example_export`.

It is a hospital's export in five tables, with the data errors that notebook 30 shows how to fix.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import sepsislib
from sepsislib.ingestion.simulate import simulate_events

EXAMPLE_DIRECTORY = Path(sepsislib.__file__).parent / "example_export"
STAY_COUNT, READMISSION_COUNT = 80, 3
LAB_TESTS = {
    "WBC": ("White blood cells", "10*3/uL"),
    "Platelets": ("Platelets", "10*3/uL"),
    "Creatinine": ("Creatinine", ""),
    "Bilirubin_total": ("Total bilirubin", "mg/dL"),
    "Lactate": ("Laktat", "mmol/L"),
    "Potassium": ("Potassium", "mmol/L"),
    "PaO2": ("PaO2", "mm[Hg]"),
}


def build_example_tables():
    events = simulate_events(STAY_COUNT)
    stays, stay_ids = events.stays, events.stays.index.to_numpy()
    admitted = pd.Series(pd.Timestamp("2031-01-06") + pd.to_timedelta(stay_ids * 67, unit="h"), stays.index)
    encounter = pd.Series([f"E{stay_id:03}" for stay_id in stay_ids], stays.index)
    person = pd.Series(
        [f"M{700 + (stay_id - 1) % (STAY_COUNT - READMISSION_COUNT)}" for stay_id in stay_ids], stays.index
    )

    def format_times(stay, hours):
        minutes = pd.to_timedelta(np.floor(np.asarray(hours, float) * 60), unit="m")
        return (admitted[stay].to_numpy() + minutes).strftime("%Y-%m-%d %H:%M")

    def select_in_stay(*variables):
        rows = events.select(*variables)
        return rows[rows["hour"] < stays["hours"][rows["stay_id"]].to_numpy()]

    vitals = select_in_stay("HR", "SBP", "DBP", "MAP", "Resp", "Temp", "O2Sat", "FiO2", "GCS")
    vitals = vitals.pivot_table("value", ["stay_id", np.floor(vitals["hour"])], "variable", observed=True).astype(float)
    rounded = vitals.round().astype("Int64")
    stay, hour = (vitals.index.get_level_values(level) for level in (0, 1))
    pressure = rounded["SBP"].astype("string") + "/" + rounded["DBP"].astype("string")
    flowsheet = {
        "encounter_id": encounter[stay].to_numpy(),
        "recorded_at": format_times(stay, hour + 0.25),
        "pulse": rounded["HR"].array,
        "BP": pressure.array,
        "mean_bp": rounded["MAP"].array,
        "resp_rate": rounded["Resp"].array,
        "Temp (F)": (vitals["Temp"] * 1.8 + 32).round(1).array,
        "SpO2": rounded["O2Sat"].array,
        "fio2_setting": (vitals["FiO2"] * 100).round().astype("Int64").array,
        "GCS": rounded["GCS"].array,
    }

    lab_events = select_in_stay(*LAB_TESTS)
    results = lab_events["value"].astype(float) * np.where(lab_events["variable"] == "Creatinine", 88.42, 1)
    labs = pd.DataFrame(
        {
            "mrn": person[lab_events["stay_id"]].to_numpy(),
            "collected_at": format_times(lab_events["stay_id"], lab_events["hour"]),
            "resulted_at": format_times(lab_events["stay_id"], lab_events["known"]),
            "test": [LAB_TESTS[name][0] for name in lab_events["variable"]],
            "result": results.round(1).astype(str).to_numpy(),
            "unit": [LAB_TESTS[name][1] for name in lab_events["variable"]],
        }
    )
    labs.loc[labs.index[labs["test"] == "Potassium"][::40], "result"] = "haemolysed"
    rerun = labs[labs["test"] == "Platelets"][:1]
    labs = pd.concat([labs, rerun.assign(result=str(float(rerun["result"].iloc[0]) + 4))])

    def build_orders(rows, drug, route, hours, rate="", unit=""):
        start, stop = format_times(rows["stay_id"], rows["hour"]), format_times(rows["stay_id"], rows["hour"] + hours)
        columns = {"drug": drug, "route": route, "start": start, "stop": stop, "rate": rate, "unit": unit}
        return pd.DataFrame({"encounter_id": encounter[rows["stay_id"]].to_numpy(), **columns})

    first_doses = events.select("Antibiotic")
    days = np.where(first_doses["stay_id"].isin(events.select("Antibiotic_continued")["stay_id"]), 5, 1)
    medications = [
        build_orders(first_doses, "Piperacillin-tazobactam 4.5 g", "IV", 24 * days),
        build_orders(events.select("Norepinephrine"), "Noradrenaline", "IV", 1, 0.08, "mcg/kg/min"),
        build_orders(pd.DataFrame({"stay_id": stay_ids[::2], "hour": 3}), "Paracetamol 1 g", "PO", 24),
    ]
    cultures = events.select("Culture")
    return {
        "stays.csv": pd.DataFrame(
            {
                "encounter_id": encounter,
                "mrn": person,
                "icu_in": format_times(stay_ids, stay_ids * 0),
                "icu_out": format_times(stay_ids, stays["hours"]),
                "age": stays["Age"].astype(int),
                "sex": stays["Gender"].map({0: "F", 1: "M"}),
            }
        ),
        "flowsheet.csv": pd.DataFrame(flowsheet),
        "labs.csv": labs.sort_values("collected_at", kind="stable"),
        "medications.csv": pd.concat(medications).sort_values("start", kind="stable"),
        "cultures.csv": pd.DataFrame(
            {
                "encounter_id": encounter[cultures["stay_id"]].to_numpy(),
                "collected_at": format_times(cultures["stay_id"], cultures["hour"]),
                "specimen": "Blood culture",
            }
        ),
    }


if __name__ == "__main__":
    for name, table in build_example_tables().items():
        table.to_csv(EXAMPLE_DIRECTORY / name, index=False, lineterminator="\n")
