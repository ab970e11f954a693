"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sepsislib.ingestion.databases.formats.reader import StandardFormat
from sepsislib.ingestion.databases.reader import LabelSupport
from sepsislib.ingestion.databases.tables import Table
from sepsislib.ingestion.export.mapping import Mapping

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DRUG_EXPOSURE = Table(
    "drug_exposure",
    """person_id:id drug_concept_id:id drug_type_concept_id:id drug_exposure_start_datetime:time
    drug_exposure_end_datetime:time? drug_exposure_end_date:time? route_concept_id:id? route_source_value:text?
    drug_source_value:text?""",
    if_absent="no antibiotic is known",
    is_for_labels=True,
)
CONCEPT = Table(
    "concept",
    "concept_id:id concept_name:text",
    "concept_id",
    if_absent="no drug has a name",
    is_for_labels=True,
    has_unquoted_tabs=True,  # as Athena writes it
)


class OmopFormat(StandardFormat):
    antibiotic_remedy = "Antibiotics are the rows of drug_exposure that the table concept names."
    icu_remedy = (
        "An ICU stay is a row of visit_detail with an ICU concept, such as 32037. To name your own concept ids or "
        "care sites, add a line such as `admitted: [Unit 4]` to the --mapping file."
    )

    def describe_label_support(self, directory: Path, mapping: Mapping) -> LabelSupport:
        missing = [table.name for table in (DRUG_EXPOSURE, CONCEPT) if table not in self._find_paths(directory)]
        reason = f"{self.antibiotic_remedy} Add {' and '.join(missing)}."
        # Many sites keep positive cultures only, or none, so a rule that needs cultures must be requested.
        return LabelSupport("antibiotics", reason if missing else "")

    def _list_table_items(self, connection: DuckDBPyConnection, table: Table, items: pd.DataFrame) -> list:
        if table is not CONCEPT:
            return [int(item) for item in items["item"] if item.isascii() and item.isdecimal()]
        query = "SELECT DISTINCT unnest([drug_concept_id, route_concept_id]) AS id FROM all_drug_exposure"
        return [concept_id for (concept_id,) in connection.sql(query).fetchall() if concept_id]


OMOP = OmopFormat(
    "OMOP",
    (
        Table(
            "visit_detail",
            """person_id:id visit_detail_id:id visit_detail_concept_id:id visit_detail_start_datetime:time
            visit_detail_end_datetime:time visit_occurrence_id:id care_site_id:id?""",
        ),
        Table("person", "person_id:id gender_concept_id:id year_of_birth:number"),
        Table("visit_occurrence", "visit_occurrence_id:id visit_concept_id:id visit_start_datetime:time?"),
        Table(
            "care_site",
            "care_site_id:id care_site_name:text? place_of_service_concept_id:id",
            if_absent="only visit_detail's concepts identify an ICU",
        ),
        Table(
            "measurement",
            """person_id:id measurement_concept_id:id measurement_datetime:time value_as_number:number
            unit_concept_id:id? unit_source_value:text? value_source_value:text?""",
            "measurement_concept_id",
        ),
        DRUG_EXPOSURE,
        CONCEPT,
    ),
    scripts=("formats/omop.sql", "formats/standard.sql"),
    item_file="formats/omop_items.csv",
)
