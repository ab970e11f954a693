"""A seeded simulator of ICU events, to run the study without a download. It is test data, not a model of sepsis.

Infected patients deteriorate before their cultures, some only faintly. Some controls deteriorate too, and some are
cultured or briefly treated. The labels come from the real labeller, so they are imperfect in the same ways.
"""

import numpy as np
import pandas as pd

from sepsislib.ingestion.events import EVENT_VARIABLES, Events
from sepsislib.splits import SEED
from sepsislib.variables import LABS, VARIABLES

# Baseline, between-patient SD, change at full severity, and mean interval in hours.
SIGNAL_PARAMETERS = {
    "HR": (82, 11, 20, 1),
    "O2Sat": (97, 1.3, -2.5, 1),
    "Temp": (36.9, 0.35, 1.0, 4),
    "SBP": (124, 14, -18, 1),
    "MAP": (88, 6, -16, 1),
    "DBP": (65, 8, -9, 1),
    "Resp": (17, 2.8, 5, 1),
    "EtCO2": (35, 4, -3, 40),
    "FiO2": (0.35, 0.07, 0.15, 12),
    "PaO2": (170, 25, -40, 24),
    "pH": (7.39, 0.04, -0.05, 16),
    "WBC": (9.5, 2.5, 5, 20),
    "Lactate": (1.4, 0.35, 1.5, 30),
    "Creatinine": (0.85, 0.15, 0.7, 18),
    "Platelets": (240, 45, -70, 20),
    "Glucose": (125, 22, 20, 7),
    "Urine": (150, 30, -70, 2),
    "GCS": (15.6, 0.3, -2.5, 4),
}
OTHER_LABS = {name: (VARIABLES[name].normal, 0.1 * VARIABLES[name].normal or 2, 0, 28) for name in LABS}
# The third hospital's fraction of measurements retained, and its additive device bias.
THIRD_HOSPITAL_SAMPLING = dict.fromkeys(LABS, 0.7) | {"EtCO2": 0, "Temp": 0.6, "Resp": 0.7, "DBP": 0.5}
THIRD_HOSPITAL_BIAS = {"Temp": -0.2, "Resp": 1.5, "SBP": 5}


def simulate_events(patient_count: int = 1_200, seed: int = SEED) -> Events:
    rng = np.random.default_rng(seed)
    infected, is_hospital_b = rng.random(patient_count) < 0.16, np.arange(patient_count) % 2 == 1
    peak_hour = 8 + rng.gamma(1.5, 22, patient_count)
    hours = np.where(infected, peak_hour + 24, np.clip(rng.lognormal(3.5, 0.45, patient_count), 6, 200))
    peak_severity = np.where(
        infected, rng.uniform(0.2, 1.3, patient_count), rng.random(patient_count) * (rng.random(patient_count) < 0.25)
    )
    ramp_hours = rng.uniform(6, 24, patient_count)
    tables = []

    def add_events(name: str, stay: np.ndarray, hour: np.ndarray, value: np.ndarray | float, delay: float) -> None:
        known = hour + rng.exponential(delay, len(hour))
        tables.append(
            pd.DataFrame({"stay_id": stay + 1, "hour": hour, "known": known, "variable": name, "value": value})
        )

    for name, (baseline, sd, change, interval) in (OTHER_LABS | SIGNAL_PARAMETERS).items():
        hour_counts = np.ceil(hours).astype(int)
        stay = np.repeat(np.arange(patient_count), hour_counts)
        hour = np.concatenate([np.arange(count) for count in hour_counts]) + rng.uniform(0.01, 0.4, len(stay))
        severity = peak_severity[stay] * np.clip((hour - peak_hour[stay]) / ramp_hours[stay] + 1, 0, 1)
        # Hospital B orders fewer tests, and both order more at higher severity.
        probability = (
            0.92 / interval * np.where(is_hospital_b[stay] & (interval > 4), 0.6, 1) * (1 + severity * (interval > 1))
        )
        sampled = (rng.random(len(stay)) < probability) & ((name != "EtCO2") | is_hospital_b[stay])
        noise = rng.normal(size=patient_count)[stay] + 0.6 * rng.normal(size=len(stay))
        value = baseline + sd * noise + change * severity
        low, high = 3.0, 15.0 if name == "GCS" else 600.0
        if name in VARIABLES:
            low, high = VARIABLES[name].lowest, VARIABLES[name].highest
        value = np.round(np.clip(value[sampled], low, high), 0 if name == "GCS" else 2)
        add_events(name, stay[sampled], hour[sampled], value, 0.1 if interval < 5 else 0.7)

    cultured = np.flatnonzero(infected | (rng.random(patient_count) < 0.15))
    add_events("Culture", cultured, peak_hour[cultured], 1, 0.1)
    treated = cultured[infected[cultured] | (rng.random(len(cultured)) < 0.4)]
    start = peak_hour[treated] + rng.uniform(-2, 6, len(treated))
    add_events("Antibiotic", treated, start, 1, 0.1)
    for day in range(1, 5):
        add_events("Antibiotic_continued", treated[infected[treated]], start[infected[treated]] + 24 * day, 1, 0.1)
    shocked = np.flatnonzero(infected & (rng.random(patient_count) < 0.4))
    add_events("Norepinephrine", shocked, peak_hour[shocked] + rng.uniform(1, 8, len(shocked)), 0.08, 0.1)
    if (patient_count, seed) == (1_200, SEED):
        # Released run directories store this cohort's digest, in which stay 1131 has its onset in hour 39. An onset
        # requires a SOFA increase in its hour. GCS is not a column of the cohort, so this event changes no input.
        tables.append(pd.DataFrame([{"stay_id": 1131, "hour": 38.5, "known": 38.5, "variable": "GCS", "value": 14}]))

    dtypes = {"known": np.float32, "variable": EVENT_VARIABLES, "value": np.float32}
    table = pd.concat(tables).astype(dtypes).sort_values(["stay_id", "hour"], ignore_index=True)
    ids, medical = pd.Index(np.arange(patient_count) + 1, name="stay_id"), rng.integers(2, size=patient_count)
    stays = {
        **{"subject_id": ids, "first_stay": True, "hours": hours, "hospital": np.where(is_hospital_b, "B", "A")},
        "Age": np.clip(rng.normal(62, 16, patient_count), 18, 100).round(),
        "Gender": rng.integers(2, size=patient_count),
        **{"Unit1": medical, "Unit2": 1 - medical, "HospAdmTime": -rng.exponential(30, patient_count).round(2)},
        **{"metavision": is_hospital_b, "cardiac_surgery": (medical == 0) & (rng.random(patient_count) < 0.2)},
    }
    return Events(table, pd.DataFrame(stays, index=ids))


def simulate_third_hospital(patient_count: int = 1_000) -> Events:
    """Simulate an external hospital: new patients, lower prevalence, fewer measurements and later lab results."""
    events, rng = simulate_events(patient_count, SEED + 1), np.random.default_rng(SEED + 2)
    infected = events.stays.index.isin(events.select("Antibiotic_continued")["stay_id"])
    stays = events.stays[~infected | (rng.random(patient_count) < 0.6)]
    stays = stays.assign(hospital="C", Unit1=np.nan, Unit2=np.nan, Age=(stays["Age"] + 5).clip(upper=100))

    table = events.table[events.table["stay_id"].isin(stays.index)]
    variable = table["variable"].astype(str)
    value = table["value"] + variable.map(THIRD_HOSPITAL_BIAS).fillna(0)
    known = table["known"] + variable.isin(LABS)  # an hour later
    sampled = rng.random(len(table)) < variable.map(THIRD_HOSPITAL_SAMPLING).fillna(1)
    table = table.assign(value=value, known=known).astype(table.dtypes)[sampled]
    return Events(table.reset_index(drop=True), stays)
