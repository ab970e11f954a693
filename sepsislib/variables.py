"""The 40 variables of an hourly record, under the names and units of the PhysioNet 2019 Challenge."""

from typing import NamedTuple


class Variable(NamedTuple):
    words: str  # the display name
    unit: str
    lowest: float  # a value outside lowest..highest is a recording error
    highest: float
    normal: float  # a healthy adult's value


VARIABLES = {
    "HR": Variable("heart rate", "beats/min", 10, 320, 75),
    "O2Sat": Variable("pulse oximetry", "%", 20, 100, 98),
    "Temp": Variable("temperature", "°C", 25, 45, 36.8),
    "SBP": Variable("systolic pressure", "mmHg", 20, 320, 120),
    "MAP": Variable("mean arterial pressure", "mmHg", 15, 300, 85),
    "DBP": Variable("diastolic pressure", "mmHg", 10, 250, 68),
    "Resp": Variable("respiratory rate", "breaths/min", 1, 100, 16),
    "EtCO2": Variable("end-tidal CO2", "mmHg", 8, 120, 37),
    "BaseExcess": Variable("base excess", "mmol/L", -40, 50, 0),
    "HCO3": Variable("bicarbonate", "mmol/L", 2, 65, 24),
    "FiO2": Variable("inspired oxygen", "fraction", 0.2, 1, 0.21),
    "pH": Variable("blood pH", "pH", 6.3, 8, 7.4),
    "PaCO2": Variable("arterial CO2", "mmHg", 8, 220, 40),
    "SaO2": Variable("arterial oxygen saturation", "%", 10, 100, 97),
    "AST": Variable("aspartate transaminase", "IU/L", 1, 40000, 25),
    "BUN": Variable("urea nitrogen", "mg/dL", 1, 300, 14),
    "Alkalinephos": Variable("alkaline phosphatase", "IU/L", 1, 6000, 70),
    "Calcium": Variable("calcium", "mg/dL", 0.5, 30, 9.2),
    "Chloride": Variable("chloride", "mmol/L", 50, 170, 103),
    "Creatinine": Variable("creatinine", "mg/dL", 0.05, 50, 0.9),
    "Bilirubin_direct": Variable("direct bilirubin", "mg/dL", 0, 60, 0.2),
    "Glucose": Variable("glucose", "mg/dL", 10, 2500, 100),
    "Lactate": Variable("lactate", "mmol/L", 0.1, 40, 1),
    "Magnesium": Variable("magnesium", "mg/dL", 0.1, 15, 2),
    "Phosphate": Variable("phosphate", "mg/dL", 0.1, 25, 3.5),
    "Potassium": Variable("potassium", "mmol/L", 1, 12, 4.1),
    "Bilirubin_total": Variable("total bilirubin", "mg/dL", 0, 85, 0.6),
    "TroponinI": Variable("troponin I", "ng/mL", 0, 1000, 0.02),
    "Hct": Variable("haematocrit", "%", 5, 80, 41),
    "Hgb": Variable("haemoglobin", "g/dL", 2, 26, 13.8),
    "PTT": Variable("partial thromboplastin time", "s", 10, 260, 30),
    "WBC": Variable("white cell count", "10^9/L", 0, 600, 7.5),
    "Fibrinogen": Variable("fibrinogen", "mg/dL", 15, 2000, 300),
    "Platelets": Variable("platelet count", "10^9/L", 1, 2500, 250),
    "Age": Variable("age", "years", 0, 120, 55),
    "Gender": Variable("male sex", "0 or 1", 0, 1, 0),
    "Unit1": Variable("medical ICU", "0 or 1", 0, 1, 1),
    "Unit2": Variable("surgical ICU", "0 or 1", 0, 1, 0),
    "HospAdmTime": Variable("hospital admission before ICU", "h", -20000, 48, -2),
    "ICULOS": Variable("hour of ICU stay", "h", 0, 20000, 1),
}
COLUMNS = list(VARIABLES)
VITALS = COLUMNS[:8]
LABS = COLUMNS[8:34]
MEASUREMENTS = VITALS + LABS
CONTEXT = COLUMNS[34:39]
ROUTINE_VITALS = VITALS[:7]
PRESSORS = ["Norepinephrine", "Epinephrine", "Dopamine", "Dobutamine"]  # events only: no column of an hourly record
