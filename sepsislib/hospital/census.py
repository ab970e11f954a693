"""Every adult stay of a source, before eligibility and truncation: the hours in which a ward would hear alerts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays, compute_offsets
from sepsislib.hospital.model_inputs import ModelInputReader
from sepsislib.ingestion.events import MIN_AGE, TREATMENTS
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.layout import CULTURE_TABLE
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.pipeline import HourlyBatch
from sepsislib.metrics.treatment import RECORD_FLAGS

NEWS_INPUTS = ["Resp", "O2Sat", "FiO2", "Temp", "SBP", "HR"]
TREATMENT_DTYPES = {"stay_id": "str", "hour": float, "known": float, "variable": "str"}


@dataclass(frozen=True, eq=False, repr=False)
class Census(Stays):
    """`values` has only NEWS_INPUTS, MAP and ICULOS."""

    patients: pd.DataFrame  # per stay: patient_id and, if the source has them, admitted, utc_offset and record flags
    treatments: pd.DataFrame  # antibiotic and culture events

    def get_stay_indices(self, patient_ids: pd.Series) -> np.ndarray:
        return pd.Index(self.patients["patient_id"]).get_indexer(patient_ids)


class CensusReader(ModelInputReader):
    """A reader that retains the census while `build_labeled_cohort` consumes its batches."""

    def __init__(self, data: Data, mapping: MappingSource, extra_inputs: Sequence[str] = ()):
        super().__init__(data, mapping, extra_inputs)
        if self.export and any(layout.kind == CULTURE_TABLE for layout in self.export.layouts):
            self.reads_all_variables = True  # otherwise cultures are read only together with medications
        self._batches: list[HourlyBatch] = []
        self._treatments = [pd.DataFrame(columns=list(TREATMENT_DTYPES)).astype(TREATMENT_DTYPES)]

    def read_hourly(self, treatments: bool = False, outcome: bool = False) -> Iterator[HourlyBatch]:
        for batch in super().read_hourly(treatments=True, outcome=outcome):
            stays = Stays(batch.stays.values[[*NEWS_INPUTS, "MAP", "ICULOS"]].copy(), batch.stays.starts)
            patients = batch.metadata.filter(["patient_id", "admitted", "utc_offset", *RECORD_FLAGS])
            self._batches.append(HourlyBatch(stays, patients).take(~(batch.metadata["Age"] < MIN_AGE).to_numpy()))
            if batch.events:
                table = batch.events.select(*TREATMENTS)
                self._treatments.append(table[list(TREATMENT_DTYPES)].astype(TREATMENT_DTYPES))
            yield batch

    def build_census(self) -> Census:
        return Census(
            pd.concat([batch.stays.values for batch in self._batches], ignore_index=True),
            compute_offsets(np.concatenate([batch.stays.lengths for batch in self._batches])),
            pd.concat([batch.metadata for batch in self._batches], ignore_index=True),
            pd.concat(self._treatments, ignore_index=True),
        )
