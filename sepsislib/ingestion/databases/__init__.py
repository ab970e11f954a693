"""MIMIC-III, MIMIC-IV, eICU and the standard `formats`. The clinical rules are in the SQL and item tables here."""

from pathlib import Path

from sepsislib.ingestion.databases.formats import FORMATS
from sepsislib.ingestion.databases.reader import Database
from sepsislib.ingestion.databases.tables import Table

ITEM_ID = "itemid"
INFUSION_COLUMNS = """itemid:id starttime:time endtime:time storetime:time rate:number rateuom:text patientweight:number
    statusdescription:text"""

MIMIC3 = Database(
    "MIMIC-III",
    (
        Table(
            "ICUSTAYS",
            "icustay_id:id subject_id:id hadm_id:id intime:time outtime:time first_careunit:text dbsource:text",
        ),
        Table("PATIENTS", "subject_id:id gender:text dob:time"),
        Table("ADMISSIONS", "hadm_id:id admittime:time"),
        Table("SERVICES", "hadm_id:id curr_service:text"),
        Table(
            "CHARTEVENTS",
            "icustay_id:id itemid:id charttime:time storetime:time value:text valuenum:number error:flag",
            ITEM_ID,
        ),
        Table("LABEVENTS", "subject_id:id itemid:id charttime:time value:text valuenum:number", ITEM_ID),
        Table(
            "OUTPUTEVENTS", "icustay_id:id itemid:id charttime:time storetime:time value:number iserror:flag", ITEM_ID
        ),
        Table("INPUTEVENTS_CV", "icustay_id:id itemid:id charttime:time storetime:time rate:number", ITEM_ID),
        Table("INPUTEVENTS_MV", f"icustay_id:id {INFUSION_COLUMNS}", ITEM_ID, source="INPUTEVENTS"),
        Table("PRESCRIPTIONS", "hadm_id:id startdate:time enddate:time drug:text route:text"),
        Table("MICROBIOLOGYEVENTS", "hadm_id:id chartdate:time charttime:time spec_type_desc:text"),
    ),
    scripts=("mimic3.sql", "mimic.sql"),
    item_file="mimic_items.csv",
    demo_name="mimic-iii-demo",
    demo_digest="fe4932ebddbf02781281eee64a680f2be9c708a306aefd53111a31fc5ca840ee",
)

MIMIC4 = Database(
    "MIMIC-IV",
    (
        Table("icustays", "stay_id:id subject_id:id hadm_id:id intime:time outtime:time first_careunit:text"),
        Table("patients", "subject_id:id gender:text anchor_age:number anchor_year:number"),
        Table("admissions", "hadm_id:id admittime:time"),
        Table("services", "hadm_id:id curr_service:text"),
        Table("chartevents", "stay_id:id itemid:id charttime:time storetime:time value:text valuenum:number", ITEM_ID),
        Table(
            "labevents",
            """subject_id:id specimen_id:id itemid:id charttime:time storetime:time value:text valuenum:number
            comments:text""",
            ITEM_ID,
        ),
        Table("outputevents", "stay_id:id itemid:id charttime:time storetime:time value:number", ITEM_ID),
        Table("inputevents", f"stay_id:id {INFUSION_COLUMNS}", ITEM_ID),
        Table("prescriptions", "hadm_id:id starttime:time stoptime:time drug:text route:text"),
        Table("microbiologyevents", "subject_id:id chartdate:time charttime:time spec_type_desc:text test_name:text"),
    ),
    scripts=("mimic4.sql", "mimic.sql"),
    item_file="mimic_items.csv",
    demo_name="mimic-iv-demo",
    demo_digest="77e4c01f297b4b62a69f1406e5f416fa085b17a242e738ed3e8b42d55ab955a3",
)

EICU = Database(
    "eICU",
    (
        Table(
            "patient",
            """patientunitstayid:id patienthealthsystemstayid:id uniquepid:text hospitalid:id gender:text age:text
            unittype:text admissionweight:number hospitaladmitoffset:number hospitaldischargeyear:number
            unitdischargeoffset:number""",
        ),
        Table(
            "vitalPeriodic",
            """patientunitstayid:id observationoffset:number temperature:number sao2:number heartrate:number
            respiration:number etco2:number systemicsystolic:number systemicdiastolic:number systemicmean:number""",
        ),
        Table(
            "vitalAperiodic",
            """patientunitstayid:id observationoffset:number noninvasivesystolic:number noninvasivediastolic:number
            noninvasivemean:number""",
        ),
        Table(
            "nurseCharting",
            """patientunitstayid:id nursingchartoffset:number nursingchartentryoffset:number
            nursingchartcelltypevallabel:text nursingchartcelltypevalname:text nursingchartvalue:text""",
            "trim(if(trim(nursingchartcelltypevalname) = 'Value', nursingchartcelltypevallabel, "
            "nursingchartcelltypevalname))",
        ),
        Table(
            "respiratoryCharting",
            """patientunitstayid:id respchartoffset:number respchartentryoffset:number respchartvaluelabel:text
            respchartvalue:text""",
            "trim(respchartvaluelabel)",
        ),
        Table(
            "lab",
            """patientunitstayid:id labresultoffset:number labresultrevisedoffset:number labname:text labresult:number
            labresulttext:text""",
            "trim(labname)",
        ),
        Table(
            "intakeOutput",
            """patientunitstayid:id intakeoutputoffset:number intakeoutputentryoffset:number cellpath:text
            cellvaluenumeric:number""",
        ),
        Table(
            "infusionDrug",
            """patientunitstayid:id infusionoffset:number drugname:text drugrate:text drugamount:text
            volumeoffluid:text patientweight:text""",
        ),
        Table(
            "medication",
            """patientunitstayid:id drugorderoffset:number drugstartoffset:number drugstopoffset:number
            drugordercancelled:flag drugname:text drughiclseqno:id gtc:id routeadmin:text""",
        ),
        Table("microLab", "patientunitstayid:id culturetakenoffset:number culturesite:text"),
    ),
    scripts=("eicu.sql",),
    item_file="eicu_items.csv",
    demo_name="eicu-demo",
    demo_digest="af612355e3c312b7dfaae6f647c30d83d2775d2d29dd1e84098c7e2ba97e4534",
    default_rule="antibiotics",  # few eICU hospitals record cultures
    requires={"has medication records": "antibiotics_recorded"},
)

DATABASES = (MIMIC3, MIMIC4, EICU)


def find_database(path: Path) -> Database | None:
    """Identify the complete or partial database in `path` from its table and column names."""
    matches = {database: database.find_tables(path) for database in (*DATABASES, *FORMATS)} if path.is_dir() else {}
    candidates = [
        database
        for database, tables in matches.items()
        if len(tables) >= database.min_table_count or database.tables[0] in tables
    ]
    return max(candidates, key=lambda database: len(matches[database]), default=None)
