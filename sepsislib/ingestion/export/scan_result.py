"""State that the first pass over an export passes to the second."""

from dataclasses import dataclass, field

import numpy as np

from sepsislib.ingestion.export import times
from sepsislib.ingestion.export.layout import Layout
from sepsislib.ingestion.export.spill import SpillBuffer
from sepsislib.ingestion.export.stay_attributes import StayAttributes
from sepsislib.ingestion.export.values import Channel
from sepsislib.ingestion.report import IngestionReport

ROW_BITS = 40  # a record's `row` holds the row number in these low bits, and the table's index above them


@dataclass
class ScanResult:
    report: IngestionReport
    spill: SpillBuffer
    layouts: list[Layout]
    with_treatments: bool
    attributes: StayAttributes = field(default_factory=StayAttributes)
    channels: dict[Channel, int] = field(default_factory=dict)
    static: dict[str, Channel] = field(default_factory=dict)  # untimed context, by attribute name
    time_kinds: dict[str, tuple[str, str]] = field(default_factory=dict)  # (kind, location) by role
    stay_label_error: str | None = None  # reported for an untimed label if there is no other outcome
    is_onset_unit_assumed: bool = False
    has_non_hour_unit: bool = False

    @property
    def has_dates(self) -> bool:
        return self.time_kinds["rows"][0] != times.ELAPSED

    def locate_row(self, row: int) -> str:
        return self.layouts[row >> ROW_BITS].table.locate_row(row & ((1 << ROW_BITS) - 1))

    def encode_channel(self, channel: Channel) -> int:
        return self.channels.setdefault(channel, len(self.channels))

    def record_time_kind(self, role: str, parsed: times.ParsedTimes, location: str) -> None:
        if np.isfinite(parsed.hours).any():
            self.check_kind(role, parsed.kind, location)

    def check_kind(self, role: str, kind: str, location: str) -> None:
        first_kind, first_location = self.time_kinds.setdefault(role, (kind, location))
        times.check_same_kind(first_kind, kind, first_location, location)
