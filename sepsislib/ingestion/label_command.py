"""`sepsis label`: write each stay's sepsis onset, its evidence and the first treatment times."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sepsislib.ingestion import labels
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.output_files import open_result_file
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.ingestion.report import format_count
from sepsislib.metrics.treatment import find_first_treatments


def _build_rule(name: str, window: Sequence[float] | None, onset: Any) -> labels.LabelRule:
    rule = labels.RULES[name]
    before, after = window or (rule.hours_before, rule.hours_after)
    return replace(rule, hours_before=before, hours_after=after, onset=onset or rule.onset)


def label_source(
    data: Data,
    out: Path,
    rule: str | None = None,
    window: Sequence[float] | None = None,
    onset: str | None = None,
    mapping: Any = None,
    note: Callable[[str], None] = print,
) -> None:
    """Write one row per stay to `out`. `rule` defaults to the source's default rule."""
    tables, event_counts = [], Counter[str]()
    reader = SourceReader(data, mapping)
    name = rule or reader.default_rule
    label_rule = _build_rule(name, window, onset)
    with open_result_file(out, reader.inputs) as write:
        for events in reader.read_events(label_rule.variables):
            unmeasured = _join_true_columns(labels.find_unmeasured_organs(events))
            first_treatments = find_first_treatments(events.table, events.stays.index)
            tables.append(labels.find_onsets(events, label_rule).assign(sofa_lacked=unmeasured).join(first_treatments))
            event_counts.update(labels.count_infection_events(events))
        labels.check_rule_inputs(label_rule, event_counts)
        onsets = pd.concat(tables).sort_index()
        write(onsets.round(4).rename_axis("stay_id").reset_index())
    for line in [*reader.format_summary(), *_summarize_onsets(onsets, name)]:
        note(line)
    if reader.default_rule == "antibiotics" and label_rule.culture != "not needed":
        note("This source records few cultures, so this rule misses most of its cases. Its own rule is `antibiotics`.")


def _join_true_columns(flags: pd.DataFrame) -> list[str]:
    """Join the names of each row's true columns."""
    names = flags.columns.to_numpy()
    return [" ".join(names[row]) for row in flags.to_numpy()]


def _summarize_onsets(onsets: pd.DataFrame, rule: str) -> Iterator[str]:
    labeled = onsets[onsets["not_labelled"] == ""]
    septic, on_arrival = labeled["onset_hour"].count(), labeled["on_arrival"].sum()
    yield f"{format_count(len(onsets), 'stay')}, {septic:,} septic, {on_arrival:,} on arrival, by the rule `{rule}`."
    for reason, count in onsets["not_labelled"].drop(labeled.index).value_counts().items():
        yield f"Not labelled, and so no controls: {format_count(count, 'stay')} ({reason})."
    unmeasured = labeled["sofa_lacked"].str.split().explode().value_counts()
    if not unmeasured.empty and labels.RULES[rule].dysfunction != "SIRS":
        organs = [
            f"{organ} ({labels.ORGAN_INPUTS[organ]}) in {'all' if count == len(labeled) else f'{count:,}'}"
            for organ, count in unmeasured.items()
        ]
        yield f"Among the stays labelled, SOFA lacked {', '.join(organs)}. Such an organ counts as healthy."
