"""The ingestion report: counts of used and excluded data, notes and errors."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from sepsislib.core.errors import InputError
from sepsislib.core.text import format_list
from sepsislib.ingestion.vocabulary import MEANINGS

# Properties that are possible but unusual in ICU data. The mapping's `accept` key allows each.
ANOMALY_KINDS: tuple[str, ...] = (
    "late start",
    "stay lengths",
    "sparse vitals",
    "filled gaps",
    "placeholders",
    "prevalence",
)
ANOMALY_KINDS += ("midnight", "other locations", "vasopressor rates")
MAX_UNKNOWN_TERMS, MAX_TERM_LENGTH = 50, 100  # more suggest a column of free text, which is never quoted


@dataclass
class ErrorCounter:
    """Counts row errors of one kind. Large exports have a few, so they fail only above `max_fraction` of the rows."""

    max_fraction: float
    min_count: int
    message: str = ""
    error_count: int = 0
    total: int = 0


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: list[str], limit: int = 30) -> str:
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:40] for name in names[:limit]) + suffix


def format_counts(counts: Counter[str]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in (+counts).most_common())


@dataclass
class IngestionReport:
    """An error raises InputError, unless `collect_errors` is set, as it is by `sepsis check`.

    `notes` and the counts may be published in a report, so they never quote the data. Any text that does, even a
    column name, goes in `private_notes`, which are printed only to the terminal.
    """

    collect_errors: bool = False
    accepted_anomalies: tuple[str, ...] = ()
    rows: int = 0
    excluded_rows: Counter[str] = field(default_factory=Counter)
    excluded_values: Counter[str] = field(default_factory=Counter)
    excluded_stays: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    private_notes: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    _counters: dict[str, ErrorCounter] = field(default_factory=dict)
    _unknown_terms: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))  # with their locations

    def report_error(self, message: str, kind: str | None = None) -> None:
        """Raise InputError or, with `collect_errors`, record the first `message` of each `kind`."""
        if not self.collect_errors:
            raise InputError(message)
        self.errors.setdefault(kind or message, message)

    def report_anomaly(self, kind: str, message: str) -> None:
        if kind not in self.accepted_anomalies:
            remedy = f"If this is correct, add `accept: [{kind}]` to the --mapping file."
            self.report_error(f"{message} {remedy}", kind)

    def count_errors(
        self, kind: str, invalid: np.ndarray, format_error: Callable[[], str], max_fraction: float, min_count: int = 1
    ) -> None:
        """Add rows to the counter of `kind`, for `check_error_rates`. `format_error` locates an `invalid` one."""
        counter = self._counters.setdefault(kind, ErrorCounter(max_fraction, min_count))
        counter.total, counter.error_count = counter.total + len(invalid), counter.error_count + int(invalid.sum())
        if invalid.any() and not counter.message:
            counter.message = format_error()

    def record_unknown_terms(self, vocabulary: str, texts: Iterable[str], location: str) -> None:
        for text in texts:
            self._unknown_terms[vocabulary].setdefault(text, location)

    def check_unknown_terms(self) -> None:
        """Report the unknown terms of each vocabulary as one error, with the mapping entry that defines them."""
        for vocabulary, terms in self._unknown_terms.items():
            locations = "; ".join(list(dict.fromkeys(terms.values()))[:3])
            problem = f"{locations}: unknown {vocabulary} ({len(terms):,}) could change the results."
            if len(terms) > MAX_UNKNOWN_TERMS or max(map(len, terms)) > MAX_TERM_LENGTH:
                self.report_error(f"{problem} They look like free text. Recode the column, or list it under `ignore`.")
                continue
            entries = ", ".join(f"{json.dumps(text, ensure_ascii=False)}: MEANING" for text in sorted(terms))
            choices = format_list(MEANINGS[vocabulary], "or")
            self.report_error(f"{problem} Add `{vocabulary}: {{{entries}}}` to the --mapping file, with {choices}.")

    def check_error_rates(self) -> None:
        for counter in self._counters.values():
            count, total = counter.error_count, counter.total
            if count >= counter.min_count and count > counter.max_fraction * total:
                self.report_error(f"{counter.message} This is so in {count:,} of {total:,} rows.")

    def format_shareable_summary(self) -> list[str]:
        counts = {"Rows": self.excluded_rows, "Values": self.excluded_values, "Stays": self.excluded_stays}
        exclusions = [f"{title} left out: {format_counts(reasons)}." for title, reasons in counts.items() if +reasons]
        return [*dict.fromkeys(self.notes), *exclusions]
