"""Compute a run's findings from its tables, for the front page, the manuscript and notebook 21.

All text is plain, and each caller escapes it. A finding is omitted if the run lacks its table.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.benchmark.resample_files import get_resample_path, read_resample_file
from sepsislib.benchmark.verdicts import DESCRIPTIVE, TOLERANCE, Paper, read_papers
from sepsislib.core.text import format_list
from sepsislib.entries import is_added_by_user
from sepsislib.metrics.bootstrap import MIN_SEED_COUNT
from sepsislib.plots import MAIN_MODELS, OUR_MODELS
from sepsislib.reporting.run_results import RunResults, select_split
from sepsislib.tables import choose, number, with_interval

TITLE = "Early sepsis prediction: five papers on one benchmark"
CHALLENGE = "physionet2019"
BEST_MODEL, SHIPPED_MODEL = "best_predictor", "shipped_model"
NOISE_MODEL = "noise"  # the entry that is the noise control of BEST_MODEL
OUR_ROW = "ours"  # of `read_headlines`
MAIN_TABLE_MODELS = [*OUR_MODELS, *MAIN_MODELS, NOISE_MODEL, "clock", "news"]
NOISE_CONTROLLED_MODELS = [BEST_MODEL, *MAIN_MODELS]  # those whose noise control has published risks
MAIN_METRICS = {"utility": "utility", "auroc": "AUROC", "auroc_within_hour": "AUROC within the ICU hour"}
EXTERNAL_MODELS = [SHIPPED_MODEL, "news", "clock"]
EXTERNAL_METRICS = {"auroc": "AUROC", "utility": "utility", "alerts_that_are_false": "share of alerts that are false"}
HEADLINE_METRICS = ["as_described", "noise", "benchmark", "benchmark_noise"]
INTERVAL_SUFFIXES = ("", "_low", "_high")
NOISE_DEFINITION = "Noise keeps the labels, the ICU hour and the times of measurement."
PROTOCOL_SENTENCES = {
    ("split_by_row", "split_by_patient"): (
        "Scoring every hour, noise has an AUROC of {} if hours are split at random, and {} if patients are."
    ),
    ("controls_at_start", "controls_matched"): (
        "With one window per patient and the ICU hour as an input, noise has an AUROC of {} if controls' windows are "
        "at the start of their stay, and {} if they are matched to the cases by ICU hour."
    ),
}
NUMBER_WORDS = ("none", "one", "two", "three", "four", "five")

type TableReader = Callable[[str], pd.DataFrame]  # returns an empty table if the run lacks the named one


class Finding(NamedTuple):
    summary: str
    detail: str
    notebook: str  # the number of the notebook with the evidence


def get_sensitivity_notebook(paper: Paper) -> str:
    return f"4{paper.notebook[1]}"


def _copy_estimate(table: pd.DataFrame, key: object, metric: str, name: str) -> dict[str, float]:
    """Return `metric` and its bounds in the row `key`, renamed to `name`. They are NaN if `table` lacks that row."""
    row = table.loc[key] if key in table.index else pd.Series()
    return {name + suffix: row.get(metric + suffix, np.nan) for suffix in INTERVAL_SUFFIXES}


def _index_by(table: pd.DataFrame, column: str) -> pd.DataFrame:
    return table if table.empty else table.set_index(column)


def _stack_by_paper(read_paper_table: Callable[[Paper], pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([read_paper_table(paper).assign(paper=name) for name, paper in read_papers().items()])


def _has_earlier_format(read_table: TableReader, paper: Paper) -> bool:
    """Return whether the paper's tables predate notebooks 41 to 45."""
    return "closest" in read_table(f"{paper.notebook}_headline")


def read_variants(read_table: TableReader) -> pd.DataFrame:
    """Return every paper's protocol variants. The row with index 0 of each `paper` is its run as described."""

    def read_paper_table(paper: Paper) -> pd.DataFrame:
        if _has_earlier_format(read_table, paper):
            names = {"reading": "variant", "against_the_text": "contradicts_text"}
            return read_table(f"{paper.notebook}_readings").rename(columns=names)
        return read_table(f"{get_sensitivity_notebook(paper)}_variants")

    return _stack_by_paper(read_paper_table)


def read_sensitivity_tables(read_table: TableReader, name: str) -> pd.DataFrame:
    """Return the table `name` of each of notebooks 41 to 45, concatenated, with the column `paper`."""
    return _stack_by_paper(lambda paper: read_table(f"{get_sensitivity_notebook(paper)}_{name}"))


def read_ablations(read_table: TableReader, kind: str) -> pd.DataFrame:
    """Return every paper's ablations of one `kind`, indexed by paper."""
    table = read_sensitivity_tables(read_table, "ablations").set_index("paper")
    return table if table.empty else table[table["kind"] == kind]


def _read_benchmark_noise(read_table: TableReader, model: str, metric: str, name: str) -> dict[str, float]:
    """Return the `metric` of the noise control of `model`, with its bounds, renamed to `name`."""
    if model == BEST_MODEL:
        return _copy_estimate(select_split(read_table("benchmark")), NOISE_MODEL, metric, name)
    return _copy_estimate(_index_by(read_table("noise_controls"), "model"), model, f"noise_{metric}", name)


def read_headlines(read_table: TableReader, min_seed_count: int = 1) -> pd.DataFrame:
    """Return the claim, verdict and HEADLINE_METRICS of each paper that ran, then a row for our predictor if it ran.

    A run that is not as described, or has fewer than `min_seed_count` seeds, is NaN.
    """
    benchmark, variants, rows = select_split(read_table("benchmark")), read_variants(read_table), {}

    def copy_benchmark(model: str) -> dict[str, object]:
        noise = _read_benchmark_noise(read_table, model, "auroc", "benchmark_noise")
        return {"model": model, **_copy_estimate(benchmark, model, "auroc", "benchmark"), **noise}

    for name, paper in read_papers().items():
        if (headline := read_table(f"{paper.notebook}_headline")).empty:
            continue
        verdict, described = headline.loc[0, "verdict"], headline
        if verdict.startswith(f"{DESCRIPTIVE}:") or (described := drop_few_seeds(headline, min_seed_count)).empty:
            described = pd.DataFrame()
        noise = drop_few_seeds(variants[variants["paper"] == name], min_seed_count) if len(described) else described
        rows[name] = {"verdict": verdict, "headline": headline.loc[0, "headline"], **copy_benchmark(paper.model)}
        rows[name] |= _copy_estimate(described, 0, "as_described", "as_described")
        rows[name] |= _copy_estimate(noise, 0, "noise", "noise")
    if rows and BEST_MODEL in benchmark.index:
        rows[OUR_ROW] = {"verdict": "", **copy_benchmark(BEST_MODEL)}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("paper")
    return choose(table, "model", "verdict", "headline", *HEADLINE_METRICS)


def drop_few_seeds(table: pd.DataFrame, min_seed_count: int) -> pd.DataFrame:
    """Drop the rows with fewer `seeds`. A table from before that column existed is unchanged."""
    return table[table["seeds"] >= min_seed_count] if "seeds" in table else table


def format_range(values: pd.Series) -> str:
    low, high = number(values.min()), number(values.max())
    return low if low == high else f"{low} to {high}"


def format_papers(names: pd.Index, suffix: str = "") -> str:
    return format_list([name.title() + suffix for name in names])


def describe_variant_ranges(variants: pd.DataFrame) -> str:
    """Complete "For this paper, ..." with its rows of `read_variants`: those that its text allows, then the others."""
    contradicts_text = variants["contradicts_text"] != "no"
    allowed, others = variants[~contradicts_text], variants[contradicts_text]

    def format_aurocs(rows: pd.DataFrame) -> str:
        return f"{format_range(rows['auroc'])} (on noise, {format_range(rows['noise'])})"

    subject = "the run as described" if len(allowed) == 1 else f"the {len(allowed)} variants that the text allows"
    text = f"{subject} scored {format_aurocs(allowed)}."
    if len(others):
        subject = "One variant that contradicts" if len(others) == 1 else f"The {len(others)} that contradict"
        text += f" {subject} the text scored {format_aurocs(others)}."
    return text


def describe_leaks(leaks: pd.DataFrame) -> str:
    """Describe the largest of the `leak` rows of `read_ablations`, and the range of the others."""
    leaks = leaks.sort_values("difference", ascending=False)
    largest, others = leaks.iloc[0], leaks.iloc[1:]
    paper = str(largest.name).title()
    text = f"The largest effect was that of “{largest['ablation']}”, with {paper}'s model. "
    text += f"It changed the AUROC by {with_interval(largest, 'difference')}"
    if largest["seeds"] < MIN_SEED_COUNT:
        text += f", a descriptive result from fewer than {MIN_SEED_COUNT} seeds"
    return f"{text}. The others changed it by {format_range(others['difference'])}." if len(others) else f"{text}."


def find_noise_matches(papers: pd.DataFrame) -> pd.Index:
    """Return the papers whose noise control is above chance and within TOLERANCE of the run as described, or higher."""
    return papers.index[(papers["noise"] >= papers["as_described"] - TOLERANCE) & (papers["noise_low"] > 0.5)]


def describe_verdicts(papers: pd.DataFrame) -> Finding:
    """Summarize the papers' rows of `read_headlines`. A reproduced headline is given with its noise control."""
    verdicts = papers["verdict"].str.partition(":")[0]
    judged, sentences = verdicts[~verdicts.isin(["not comparable", DESCRIPTIVE])], []
    for name, verdict in judged.items():
        noise, real = papers.loc[name, ["noise", "as_described"]]
        sentence = f"{name.title()}'s is {verdict}"
        if verdict == "reproduced" and not np.isnan(noise):
            conjunction = "but" if name in find_noise_matches(papers) else "and"
            sentence += f" (AUROC {number(real)}), {conjunction} noise scores {number(noise)} in the same test"
        sentences.append(f"{sentence}.")
    if len(other_data := verdicts.index[verdicts == "not comparable"]):
        sentences.append(f"{format_papers(other_data)} used other patients.")
    if len(descriptive := verdicts.index[verdicts == DESCRIPTIVE]):
        sentences.append(f"The result is only descriptive for {format_papers(descriptive)}.")
    if len(judged) > 1:
        reproduced, total = NUMBER_WORDS[(judged == "reproduced").sum()], NUMBER_WORDS[len(judged)]
        summary = f"We reproduced {reproduced} of the {total} headlines that we could test."
    else:
        summary = "We could test one paper's headline." if len(judged) else "This run judges no paper's headline."
    return Finding(summary, " ".join(sentences), "21")


class Findings:
    """The rows of a run's tables that the front page and the manuscript show, and the sentences that they share."""

    def __init__(self, run: RunResults):
        self.run = run
        # A run with a warning states no finding, so it may show the quick profile's single seed.
        min_seed_count = 1 if run.warning else MIN_SEED_COUNT
        counts, benchmark = run.read_table("01_counts"), run.read_benchmark()
        self.counts = pd.Series() if counts.empty else counts.iloc[-1]  # the last row is the total
        self.headlines = read_headlines(run.read_table, min_seed_count)
        self.papers = self.headlines.drop(OUR_ROW, errors="ignore")
        self.benchmark = benchmark.loc[[model for model in benchmark.index if self._is_in_main_table(model)]]
        noise_controls = _index_by(run.read_table("noise_controls"), "model")
        self.noise_controls = noise_controls.loc[self.benchmark.index.intersection(noise_controls.index)]
        self.protocols = _index_by(drop_few_seeds(run.read_table("24_noise_findings"), min_seed_count), "protocol")
        external = _index_by(run.read_table("25_external"), "model")
        self.lacks_external_data = not external.empty and not run.simulated and "simulated" in set(external["source"])
        has_result = SHIPPED_MODEL in external.index and not self.lacks_external_data
        self.external = external.loc[[model for model in EXTERNAL_MODELS if has_result and model in external.index]]
        self.is_best_model_first = list(benchmark.index[:1]) == [BEST_MODEL]

    def _is_in_main_table(self, model: str) -> bool:
        return model in MAIN_TABLE_MODELS or is_added_by_user(model, self.run.get_description(model))

    @cached_property
    def noise_utilities(self) -> pd.DataFrame:
        """The `noise_utility` of the main table's models, where it can be recomputed."""
        models = self.benchmark.index.intersection(NOISE_CONTROLLED_MODELS)
        rows = [_read_benchmark_noise(self.run.read_table, model, "utility", "noise_utility") for model in models]
        return pd.DataFrame(rows, models).dropna(how="all")

    @cached_property
    def variants(self) -> pd.DataFrame:
        """The protocol variants of `papers`. They are descriptive, and so are not on the front page."""
        variants = read_variants(self.run.read_table)
        return variants[variants["paper"].isin(self.papers.index)]

    @cached_property
    def leaks(self) -> pd.DataFrame:
        """The ablations that add a leak. They are not on the front page."""
        return read_ablations(self.run.read_table, "leak")

    @cached_property
    def has_earlier_results(self) -> bool:
        """Whether a headline or an entry is from a release whose intervals did not cover training seeds."""
        paths = [get_resample_path(self.run.directory, model) for model in self.benchmark.index]
        return any(_has_earlier_format(self.run.read_table, paper) for paper in read_papers().values()) or any(
            not path.exists() or "cv" not in set(read_resample_file(path).table["split"]) for path in paths
        )

    @property
    def is_mostly_noise(self) -> bool:
        """Whether the intervals show that our predictor keeps over half of its utility on noise."""
        if not {BEST_MODEL, NOISE_MODEL} <= set(self.benchmark.index):
            return False
        real, noise = self.benchmark.loc[BEST_MODEL], self.benchmark.loc[NOISE_MODEL]
        return bool(real["utility_low"] > 0 and noise["utility_low"] > real["utility_high"] / 2)

    @cached_property
    def noise_share(self) -> str:
        """A sentence on how much of our predictor's utility needs no measured value, if both entries ran."""
        if not {BEST_MODEL, NOISE_MODEL} <= set(self.benchmark.index):
            return ""
        real, noise = self.benchmark.loc[BEST_MODEL], self.benchmark.loc[NOISE_MODEL]
        utility, noise_utility = number(real["utility"]), number(noise["utility"])
        subject = "our best model" if self.is_best_model_first else "our predictor"
        outcome = f"earns a utility of {noise_utility}, against {utility} on real values"
        if real["utility_low"] > 0 and 0 < noise["utility"] <= real["utility"]:
            outcome = f"keeps {noise['utility'] / real['utility']:.0%} of its utility ({noise_utility} of {utility})"
        return f"With every measured value replaced by noise, {subject} {outcome}."

    @cached_property
    def benchmark_finding(self) -> Finding | None:
        """How much of the best score needs no measured value. Without a noise control, the ICU hour's score."""
        if not self.noise_share:
            return self._describe_hour_baseline()
        if self.is_mostly_noise:
            subject = "The public benchmark" if self.run.data == CHALLENGE else "On these data, the benchmark"
            summary = f"{subject} mostly rewards knowing the length of stay and which tests were ordered."
        elif self.benchmark.loc[NOISE_MODEL, "utility_low"] > 0:
            summary = "Part of the benchmark's score needs no measured value."
        else:
            summary = "This run does not show that a model can score without measured values."
        return Finding(summary, f"{self.noise_share} {NOISE_DEFINITION}", "20")

    def _describe_hour_baseline(self) -> Finding | None:
        if "clock" not in self.benchmark.index:
            return None
        row = self.benchmark.loc["clock"]
        effect = "predicts" if row["auroc_low"] > 0.5 else "is not shown to predict"
        detail = f"The ICU hour alone has an AUROC of {number(row['auroc'])} and a utility of {number(row['utility'])}."
        return Finding(f"Length of stay by itself {effect} sepsis in these data.", detail, "10")

    @cached_property
    def verdict_finding(self) -> Finding | None:
        return None if self.papers.empty else describe_verdicts(self.papers)

    @cached_property
    def comparison_finding(self) -> Finding | None:
        if len(paper_models := self.benchmark.index.intersection(MAIN_MODELS)) < 2:
            return None
        utilities = self.benchmark["utility"]
        summary = f"On one common task, the papers' models earn utilities of {format_range(utilities[paper_models])}."
        subjects = {BEST_MODEL: "Our predictor", "news": "The bedside score NEWS"}
        sentences = [f"{subjects[name]} earns {number(utilities[name])}." for name in subjects if name in utilities]
        return Finding(summary, " ".join(sentences), "20")

    @cached_property
    def external_finding(self) -> Finding | None:
        if not {SHIPPED_MODEL, "news"} <= set(self.external.index):
            return None
        shipped, news = self.external.loc[SHIPPED_MODEL], self.external.loc["news"]
        where = (
            f"In {shipped['hospitals']:,} other hospitals" if shipped["resampled"] == "hospitals" else "In other data"
        )
        if np.isnan(false_share := shipped["alerts_that_are_false"]):
            summary = f"{where}, our shipped model raised no alert."
        else:
            summary = f"{where}, {false_share:.0%} of our shipped model's alerts were false."
        aurocs = f"{number(shipped['auroc'])}, against {number(news['auroc'])} for NEWS"
        return Finding(summary, f"On {shipped['septic']:,} cases, its AUROC was {aurocs}.", "25")

    @property
    def main_findings(self) -> list[Finding]:
        findings = [self.benchmark_finding, self.verdict_finding, self.comparison_finding, self.external_finding]
        return [finding for finding in findings if finding]

    def describe_protocols(self) -> list[str]:
        """Return a sentence for each pair of notebook 24's protocols that differ in one choice."""
        return [
            template.format(*(with_interval(self.protocols.loc[name], "noise_auroc") for name in names))
            for names, template in PROTOCOL_SENTENCES.items()
            if set(names) <= set(self.protocols.index)
        ]
