"""A seeded table that has nothing to do with sepsis, and common ways to prepare it."""

from functools import cache

import numpy as np
import pandas as pd

from sepsislib.audit import TABLE_CHECKS, audit_table

KEYS = {"id": "mrn", "time": "day", "label": "relapse"}
MISSING_RATES = {"pulse": 0.15, "pressure": 0.3, "albumin": 0.85, "ferritin": 0.93}
MEASURED = list(MISSING_RATES)


@cache
def _generate_table(patient_count):
    random = np.random.default_rng(0)
    lengths = random.integers(12, 45, patient_count)
    patient = np.repeat(np.arange(patient_count), lengths)
    day = np.concatenate([np.arange(length) for length in lengths])
    relapse = (patient % 5 == 0) & (lengths[patient] - day <= 6)
    table = pd.DataFrame({"mrn": [f"MRN{7000 + index}" for index in patient], "day": day, "relapse": relapse * 1})
    for name, missing_rate in MISSING_RATES.items():
        values = random.normal(80, 8, patient_count)[patient] + random.normal(0, 8, len(day)) + 10 * relapse
        table[name] = np.where(random.random(len(day)) < missing_rate, np.nan, values.round())
    table["age"] = random.uniform(20, 90, patient_count).round(1)[patient]
    table["height"] = random.normal(170, 10, patient_count).round()[patient]
    return table.assign(set=np.where(patient % 4 == 1, "test", "train"))


def make_table(patient_count=300):
    return _generate_table(patient_count).copy()


def fill_forward(table, **options):
    return table.assign(**table.groupby("mrn")[MEASURED].ffill(**options))


def fill_backward(table, **options):
    return table.assign(**table.groupby("mrn")[MEASURED].bfill(**options))


def fill_medians(table):
    return table.fillna(table[MEASURED].median())


def interpolate_gaps(table):
    is_inside = fill_forward(table)[MEASURED].notna() & fill_backward(table)[MEASURED].notna()
    return table.assign(**table[MEASURED].interpolate().where(is_inside))


def split_by_row(table):
    return table.assign(set=np.where(np.random.default_rng(0).random(len(table)) < 0.25, "test", "train"))


def run_checks(table, split="set", **options):
    return audit_table(table, **KEYS, split=split, baselines=False, **options)


def run_check(table, name, **options):
    return run_checks(table, skip=set(TABLE_CHECKS) - {name}, **options).checks[name]
