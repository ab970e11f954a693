"""The Common Longitudinal ICU data Format (CLIF), versions 2 and 3."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sepsislib.ingestion.databases.formats.reader import Files, StandardFormat, count_codes, report_unread_codes
from sepsislib.ingestion.databases.reader import LabelSupport
from sepsislib.ingestion.databases.tables import Table
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import normalize_name
from sepsislib.ingestion.report import IngestionReport

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEDICATION_COLUMNS = "hospitalization_id:key admin_dttm:time med_category:text mar_action_category:text"
DOSES = Table(
    "clif_medication_admin_intermittent",
    f"{MEDICATION_COLUMNS} med_route_category:text med_dose:number? med_name:text?",
    if_absent="no antibiotic is known",
    is_for_labels=True,
)
CULTURES = Table(
    "clif_microbiology_culture",
    "hospitalization_id:key collect_dttm:time fluid_category:text method_category:text fluid_name:text?",
    if_absent="suspicion of infection rests on antibiotics alone",
    is_for_labels=True,
)


class ClifFormat(StandardFormat):
    default_timezone = "UTC"
    icu_remedy = "An ICU stay is a row of clif_adt whose location_category is icu."
    antibiotic_remedy = f"Antibiotics are read from the table {DOSES.name}."

    def _build_items(
        self, connection: DuckDBPyConnection, directory: Path, files: Files, mapping: Mapping, report: IngestionReport
    ) -> pd.DataFrame:
        """Add each spelling of an item's category that the tables have."""
        items = super()._build_items(connection, directory, files, mapping, report).set_index("item")
        spellings = {name: name for name in items.index}
        row_counts = count_codes(connection, files)
        spellings |= {code: name for code in row_counts if (name := normalize_name(code)) in items.index}
        report_unread_codes(row_counts, spellings, report)
        return items.loc[list(spellings.values())].assign(item=list(spellings)).reset_index(drop=True)

    def describe_label_support(self, directory: Path, mapping: Mapping) -> LabelSupport:
        files = self._find_paths(directory)
        return LabelSupport(
            "challenge" if CULTURES in files else "antibiotics",
            "" if DOSES in files else f"Antibiotics are in the table {DOSES.name}, which is missing. Add it.",
            "" if CULTURES in files else f"They are in the table {CULTURES.name}, which is missing. Add it.",
        )


CLIF = ClifFormat(
    "CLIF",
    (
        Table(
            "clif_adt",
            """hospitalization_id:key in_dttm:time out_dttm:time location_category:text location_type:text?
            hospital_id:key?""",
        ),
        Table(
            "clif_hospitalization",
            "hospitalization_id:key patient_id:key admission_dttm:time discharge_dttm:time age_at_admission:number",
        ),
        Table("clif_patient", "patient_id:key sex_category:text"),
        Table(
            "clif_vitals",
            "hospitalization_id:key recorded_dttm:time vital_category:text vital_value:number",
            "vital_category",
        ),
        Table(
            "clif_labs",
            """hospitalization_id:key lab_collect_dttm:time lab_result_dttm:time lab_category:text lab_value:text?
            lab_value_numeric:number? reference_unit:text lab_specimen_category:text?""",
            "lab_category",
            if_absent="there are no laboratory results",
        ),
        Table(
            "clif_respiratory_support",
            """hospitalization_id:key recorded_dttm:time device_category:text fio2_set:number peep_set:number?
            tidal_volume_set:number?""",
            if_absent="there is no FiO2 or ventilation",
        ),
        Table(
            "clif_patient_assessments",
            "hospitalization_id:key recorded_dttm:time assessment_category:text numerical_value:number",
            "assessment_category",
            if_absent="SOFA lacks the GCS",
            is_for_labels=True,
        ),
        Table(
            "clif_output",
            "hospitalization_id:key recorded_dttm:time output_group:text output_value:number output_unit:text",
            "output_group",
            if_absent="SOFA lacks urine output",
            is_for_labels=True,
        ),
        Table(
            "clif_medication_admin_continuous",
            f"{MEDICATION_COLUMNS} med_dose:number med_dose_unit:text med_order_id:key? med_route_category:text?",
            "med_category",
            if_absent="SOFA lacks vasopressors",
            is_for_labels=True,
        ),
        DOSES,
        CULTURES,
    ),
    scripts=("formats/clif.sql", "formats/standard.sql"),
    item_file="formats/clif_items.csv",
)
