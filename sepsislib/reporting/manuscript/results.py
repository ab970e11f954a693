"""The computed sentences of the manuscript's abstract and Results. A text is empty if the run lacks its table."""

import numpy as np
import pandas as pd

from sepsislib.benchmark.verdicts import TOLERANCE, read_papers, read_published_results
from sepsislib.plots import MAIN_MODELS
from sepsislib.reporting.findings import (
    BEST_MODEL,
    CHALLENGE,
    NUMBER_WORDS,
    SHIPPED_MODEL,
    Findings,
    describe_leaks,
    format_papers,
    format_range,
)
from sepsislib.tables import number, with_interval


def _describe_judged_paper(name: str, row: pd.Series) -> str:
    verdict, _, reason = row["verdict"].partition(": ")
    text = f"{read_papers()[name].authors} report an AUROC of {number(row['headline'])}"
    if not np.isnan(row["as_described"]):
        text += f", and our run as described scored {with_interval(row, 'as_described')}"
    text += f". The verdict is “{verdict}”{f': {reason}' if reason else ''}."
    return text if np.isnan(row["noise"]) else f"{text} On noise, the same run scored {with_interval(row, 'noise')}."


def _describe_papers(findings: Findings) -> list[str]:
    """Return a paragraph for each paper on our data, and one for all the others."""
    if (papers := findings.papers).empty:
        return []
    others = papers[papers["verdict"].str.startswith("not comparable")]
    paragraphs = [_describe_judged_paper(name, row) for name, row in papers.drop(others.index).iterrows()]
    if len(others):
        text = f"Our results are not comparable with those of {format_papers(others.index, ' et al.')}, "
        text += "whose patients are not ours."
        if len(complete := others.dropna(subset=["as_described", "noise"])) == len(others):
            text += f" On our patients, the runs as described scored {format_range(complete['as_described'])}, and "
            text += f"{format_range(complete['noise'])} on noise. A gap or a match may come from the data alone."
        paragraphs.append(text)
    return paragraphs


def _describe_variants(findings: Findings) -> str:
    """Say for which papers a variant reaches the headline."""
    if (variants := findings.variants).empty:
        return ""
    reaching = variants[variants["auroc"] >= variants["paper"].map(findings.papers["headline"]) - TOLERANCE]
    papers = pd.Index(variants["paper"].unique())
    allowed = papers.intersection(reaching.loc[reaching["contradicts_text"] == "no", "paper"], sort=False)
    unreached = papers.difference(reaching["paper"], sort=False)
    groups = {
        "A variant that the text allows reached the headline for {}": allowed,
        "Only a variant that contradicts the text reached it for {}": papers.drop([*allowed, *unreached]),
        "No variant reached it for {}": unreached,
    }
    sentences = [template.format(format_papers(names, " et al.")) for template, names in groups.items() if len(names)]
    return " ".join(
        [f"We count a headline as reached if a variant is above it or within {TOLERANCE} of it.", *sentences]
    )


def _describe_paper_models(findings: Findings) -> str:
    if len(table := findings.benchmark[findings.benchmark.index.isin(MAIN_MODELS)]) < 2:
        return ""
    aurocs, utilities = format_range(table["auroc"]), format_range(table["utility"])
    return f"On the common benchmark, the papers' models had AUROCs of {aurocs} and utilities of {utilities}."


def _describe_baselines(findings: Findings) -> str:
    subjects = {"bedside_predictor": "The bedside predictor", "clock": "The ICU hour alone", "news": "NEWS"}
    return " ".join(
        f"{subject} had a utility of {with_interval(findings.benchmark.loc[model], 'utility')}."
        for model, subject in subjects.items()
        if model in findings.benchmark.index
    )


def _describe_best_model(findings: Findings) -> str:
    if BEST_MODEL not in findings.benchmark.index:
        return ""
    run, row = findings.run, findings.benchmark.loc[BEST_MODEL]
    text = f"Our predictor had a utility of {with_interval(row, 'utility')} and an AUROC of {number(row['auroc'])}."
    if run.data == CHALLENGE and not run.warning:
        published = number(read_published_results("challenge").iloc[0])
        text += f" The Challenge's winners report a utility of {published} on other folds of the same patients."
    if row["caught"] > 0:
        text += f" Ours alarmed in the twelve hours before onset for {row['caught']:.0%} of the cases with a known "
        text += f"onset, at a cost of {row['false_alarms_per_day']:.2f} false alerts per patient-day."
    to_b, to_a = (run.read_benchmark(split)["utility"].get(BEST_MODEL) for split in ("A_to_B", "B_to_A"))
    if to_b is not None and to_a is not None:
        text += f" Trained in hospital A and tested in B, it had a utility of {number(to_b)}, and in the other "
        text += f"direction {number(to_a)}. Each transfer was trained once, so these two results are descriptive."
    return text


def _describe_best_gain(findings: Findings) -> str:
    if BEST_MODEL not in findings.noise_controls.index:
        return ""
    row = findings.noise_controls.loc[BEST_MODEL]
    return (
        f"Its gain from measured values was {with_interval(row, 'gain_utility')} in utility and "
        f"{with_interval(row, 'gain_auroc')} in AUROC. Within the ICU hour, where the length of stay cannot help, its "
        f"AUROC was {number(row['auroc_within_hour'])} on real values and {number(row['noise_auroc_within_hour'])} on "
        "noise."
    )


def _describe_paper_gains(findings: Findings) -> str:
    if len(table := findings.noise_controls[findings.noise_controls.index.isin(MAIN_MODELS)]) < 2:
        return ""
    gain_count = (table["gain_utility_low"] > 0).sum()
    share = "all" if gain_count == len(table) else f"{NUMBER_WORDS[gain_count]} of the"
    return (
        f"On noise, the papers' models had utilities of {format_range(table['noise_utility'])}. Their gains from "
        f"measured values were {format_range(table['gain_utility'])}, and the confidence interval lay above zero for "
        f"{share} {NUMBER_WORDS[len(table)]}."
    )


def _describe_external_auroc(findings: Findings, comparator: str) -> str:
    if "news" not in findings.external.index:
        return ""
    shipped, news = findings.external.loc[SHIPPED_MODEL], findings.external.loc["news"]
    return (
        f"In {shipped['stays']:,} external stays with {shipped['septic']:,} cases, the predictor that we distribute "
        f"had an AUROC of {with_interval(shipped, 'auroc')}, against {with_interval(news, 'auroc')} for {comparator}."
    )


def _describe_external_lead(findings: Findings) -> str:
    """Describe the plan's primary comparison, which is the first question under each onset rule."""
    if findings.external.empty or (answers := findings.run.read_table("25_verdicts")).empty:
        return ""
    text = f"The paired difference, our primary comparison, was {with_interval(answers.iloc[0], 'difference')}."
    if "onset_rule" in answers and len(planned := answers[answers["onset_rule"] == "as planned"]):
        text += f" Under the onset rule of the original plan, it was {with_interval(planned.iloc[0], 'difference')}."
    return text


def _describe_external_utility(findings: Findings) -> str:
    if findings.external.empty:
        return ""
    row = findings.external.loc[SHIPPED_MODEL]
    relation = "better" if row["utility_low"] > 0 else "worse" if row["utility_high"] < 0 else "not shown to be better"
    return f"The predictor's utility was {with_interval(row, 'utility')}, so its alarms were {relation} than none."


def _describe_false_alerts(findings: Findings) -> str:
    share = np.nan if findings.external.empty else findings.external.loc[SHIPPED_MODEL, "alerts_that_are_false"]
    return "" if np.isnan(share) else f"Of its alerts, {share:.0%} were false."


def _join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def describe_results(findings: Findings) -> dict[str, str | list[str]]:
    verdicts, lead = findings.verdict_finding, findings.benchmark_finding
    paper_models, false_alerts = _describe_paper_models(findings), _describe_false_alerts(findings)
    abstract = [verdicts.summary, verdicts.detail] if verdicts else []
    abstract += [paper_models, findings.noise_share or (lead.detail if lead else "")]
    abstract += [_describe_external_auroc(findings, "a standard bedside score"), false_alerts]
    external = [_describe_external_auroc(findings, "NEWS"), _describe_external_lead(findings)]
    return {
        "abstract": _join(*abstract),
        "verdicts": verdicts.summary if verdicts else "",
        "papers": _describe_papers(findings),
        "variants": _describe_variants(findings),
        "leaks": "" if findings.leaks.empty else describe_leaks(findings.leaks),
        "protocols": _join(*findings.describe_protocols()),
        "benchmark": _join(paper_models, _describe_baselines(findings)),
        "best_model": _describe_best_model(findings),
        "best_gain": _join(findings.noise_share, _describe_best_gain(findings)),
        "paper_gains": _describe_paper_gains(findings),
        "external": _join(*external, _describe_external_utility(findings), false_alerts),
    }
