"""Read a model's extra inputs from a source, and add them to its hourly values."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays
from sepsislib.ingestion.events import HOURS_BEFORE_GRID, Events
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.pipeline import HourlyBatch, SourceReader
from sepsislib.models.extra_inputs import EXTRA_INPUTS


def _resample_input(batch: HourlyBatch, events: Events, name: str) -> np.ndarray:
    """Aggregate one extra input by the hour in which each value became known."""
    stays, extra_input = batch.stays, EXTRA_INPUTS[name]
    table = events.select(*extra_input.event_variables)
    stay = pd.Index(batch.metadata["patient_id"]).get_indexer(table["stay_id"].astype("str"))
    first_hour = stays.hour[stays.starts[:-1]][stay]
    position = (np.ceil(table["known"].to_numpy()).astype(int) - first_hour).clip(min=0)
    # A volume from before the record would inflate the first hour's sum.
    start_hour = first_hour - 1 if extra_input.aggregation == "sum" else -HOURS_BEFORE_GRID
    in_range = (stay >= 0) & (table["hour"].to_numpy() > start_hour) & (position < stays.lengths[stay])
    values = table["value"] > 0 if extra_input.unit == "on or off" else table["value"]
    hourly = values[in_range].astype(float).groupby((stays.starts[stay] + position)[in_range])
    return hourly.agg(extra_input.aggregation).reindex(range(len(stays.values))).to_numpy(np.float32)


def add_extra_inputs(batch: HourlyBatch, names: Sequence[str]) -> HourlyBatch:
    if not names:
        return batch
    columns = {
        name: _resample_input(batch, batch.events, name) if batch.events else np.float32("nan") for name in names
    }
    return batch._replace(stays=Stays(batch.stays.values.assign(**columns), batch.stays.starts))


class ModelInputReader(SourceReader):
    """A reader whose hourly values also have a column for each of `extra_inputs`."""

    def __init__(self, data: Data, mapping: MappingSource = None, extra_inputs: Sequence[str] = ()):
        super().__init__(data, mapping)
        self.extra_inputs, self.reads_all_variables = list(extra_inputs), bool(extra_inputs)
        self._seen_variables: set[str] = set()

    def _read_batches(self, treatments: bool, outcome: bool, variables: Collection[str] | None) -> Iterator[Events]:
        for events in super()._read_batches(treatments or self.reads_all_variables, outcome, variables):
            self._seen_variables.update(events.table["variable"].unique())
            yield events

    def read_hourly(self, treatments: bool = False, outcome: bool = False) -> Iterator[HourlyBatch]:
        for batch in super().read_hourly(treatments, outcome):
            yield add_extra_inputs(batch, self.extra_inputs)

    def list_available_inputs(self) -> list[str]:
        """List the extra inputs that had a value or, unless all variables were read, that have a column."""
        layouts = self.export.layouts if self.export and not self.reads_all_variables else []
        variables = self._seen_variables.union(*(layout.candidates for layout in layouts))
        return [name for name, extra_input in EXTRA_INPUTS.items() if variables & set(extra_input.event_variables)]

    def format_shareable_summary(self) -> list[str]:
        missing = [name for name in self.extra_inputs if name not in self.list_available_inputs()]
        warning = f"Warning: the model uses {', '.join(missing)}, but this source has no value, so all count as normal."
        return [*super().format_shareable_summary(), *[warning] * bool(missing)]
