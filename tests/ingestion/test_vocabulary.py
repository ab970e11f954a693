import numpy as np
import pandas as pd
import pytest

from sepsislib.ingestion.vocabulary import (
    BLOOD,
    INTRAVENOUS,
    OTHER,
    classify_antibiotic,
    classify_antibiotics,
    classify_culture,
    classify_cultures,
)


@pytest.mark.parametrize(
    ("drug", "route", "expected"),
    [
        ("Vancomycin HCl", "IV", INTRAVENOUS),
        ("ZOSYN 3.375 GRAM in NS 100 mL IVPB", "INTRAVENOU ", INTRAVENOUS),
        ("Vancomycin Oral Liquid", "PO/NG", OTHER),
        ("Ceftriaxone", "IM", OTHER),
        ("Ceftriaxone", "", INTRAVENOUS),
        ("Ciprofloxacin IV", "MISC", INTRAVENOUS),
        ("Ciprofloxacin", "", OTHER),
        ("moxifloxacin", "BOTH EYES", None),
        ("Erythromycin 0.5% Ophth Oint", "", None),
        ("Tobramycin", "NEB", None),
        ("VANCOMYCIN CONSULT TO PHARMACY", "IV", None),
        ("Heparin", "IV", None),
        ("Mitomycin", "IV", None),
        ("", "", None),
        ("SMZ-TMP DS", "PO", OTHER),
        ("Zinacef", "PIV", INTRAVENOUS),
        ("Erythrocin", "CVL", INTRAVENOUS),
        ("Omadacycline", "DLPICC", INTRAVENOUS),
        ("Eravacycline", "", INTRAVENOUS),
        ("Plazomicin", "", INTRAVENOUS),
        ("Polymyxin B 500,000 units", "IV", INTRAVENOUS),
        ("Polymyxin B-bacitracin", "", None),
        ("Vancomycin", "Intraventricular", OTHER),
        ("Ceftriaxone", "Subcutaneous infusion", OTHER),
    ],
)
def test_antibiotic_classification(drug, route, expected):
    assert classify_antibiotic(drug, route) == expected


@pytest.mark.parametrize(
    ("specimen", "expected"),
    [
        ("BLOOD CULTURE ( MYCO/F LYTIC BOTTLE)", BLOOD),
        ("Blood, Venipuncture", BLOOD),
        ("Blood (peripheral)", BLOOD),
        ("FLUID RECEIVED IN BLOOD CULTURE BOTTLES", OTHER),
        ("Rapid Respiratory Viral Screen & Culture", OTHER),
        ("Urine", OTHER),
        ("Blood (CMV AB)", None),
        ("SEROLOGY/BLOOD", None),
        ("MRSA SCREEN", None),
        ("NEOPLASTIC BLOOD", None),
        ("PERIPHERAL BLOOD LYMPHOCYTES", None),
        ("Cord blood", OTHER),
        ("", None),
    ],
)
def test_culture_classification(specimen, expected):
    assert classify_culture(specimen) == expected


def test_column_classification_handles_missing_values():
    drugs, routes = pd.Series(["Meropenem", None, "Amoxicillin"]), pd.Series([np.nan] * 3)
    np.testing.assert_array_equal(classify_antibiotics(drugs, routes), [INTRAVENOUS, np.nan, OTHER])
    np.testing.assert_array_equal(classify_cultures(pd.Series(["blood", None], dtype="category")), [BLOOD, np.nan])
