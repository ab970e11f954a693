"""An audit's findings, as JSON, as text, as a methods paragraph and as an HTML report."""

from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

from sepsislib import __version__
from sepsislib.audit.baselines import MIN_TEST_CASES, RESAMPLES, Baseline
from sepsislib.audit.checks import DESCRIPTIONS, Check
from sepsislib.audit.panel import Panel
from sepsislib.core.text import format_list
from sepsislib.tables import with_interval

LINE_WIDTH = 110
BASELINE_TITLES = {
    "predictions": "your predictions",
    "as_split": "as split",
    "split_by_patient": "split by patient",
    "time_only": "time only",
    "missingness_only": "missingness only",
    "noise": "on noise",
}
NOISE_DEFINITION = "random values that keep the labels, the times, and which cells were measured or filled"


def count_rows(panel: Panel) -> dict[str, int]:
    return {
        "rows": len(panel),
        "positive_rows": int(panel.label.sum()),
        "patients": panel.patient_count,
        "cases": int(panel.is_case.sum()),
    }


@dataclass(frozen=True, repr=False)
class AuditResult:
    """It holds counts, statistics and column names, and no id or value of any patient."""

    subject: Literal["table", "pipeline"]
    name: str
    counts: dict[str, int]
    checks: dict[str, Check]
    baselines: dict[str, Baseline | None]  # None if it could not be computed
    notes: list[str]

    def select_checks(self, status: str) -> list[str]:
        return [name for name, check in self.checks.items() if check.status == status]

    @property
    def failed(self) -> list[str]:
        """The names of the failed checks."""
        return self.select_checks("fail")

    def _format_auroc(self, name: str) -> str:
        if baseline := self.baselines[name]:
            return with_interval(baseline, "auroc")
        if name == "as_split" and self.checks["patient_overlap"].status == "not_checked":
            return "not computed: no split column was given"
        return f"not computed: it needs features, and {MIN_TEST_CASES} test patients in each class"

    def format_summary(self) -> str:
        counts = [len(self.select_checks(status)) for status in ("fail", "pass", "not_checked")]
        summary = "Checks: {} failed, {} passed, {} not checked.".format(*counts)
        own, as_split, by_patient, noise = map(
            self.baselines.get, ("predictions", "as_split", "split_by_patient", "noise")
        )
        if own:
            summary += f" Your predictions have an AUROC of {own['auroc']:.3f}."
        if as_split and by_patient and as_split is not by_patient:
            summary += f" The baseline model has an AUROC of {as_split['auroc']:.3f} as split"
            summary += f" and {by_patient['auroc']:.3f} split by patient."
        elif by_patient:
            summary += f" The baseline model has an AUROC of {by_patient['auroc']:.3f} split by patient."
        if noise:
            model = "the pipeline" if self.subject == "pipeline" else "it"
            summary += f" On noise, {model} has {noise['auroc']:.3f}."
        if by_patient and set(self.failed) - {"patient_overlap", "duplicate_rows", "too_good"}:
            summary += " A split by patient does not repair every failed check, so that figure may still be too high."
        return summary

    def format_methods(self) -> str:
        """Return a paragraph for a paper. It states the failed and the skipped checks too."""
        sentences = [
            f"We audited the {'analysis table' if self.subject == 'table' else 'modelling pipeline'} "
            f"({self.counts['rows']:,} rows of {self.counts['patients']:,} patients, {self.counts['cases']:,} of "
            f"whom had the outcome) for data leakage with sepsislib {__version__}."
        ]
        for status, opening in (
            ("fail", "The audit found evidence of"),
            ("pass", "It found no evidence of"),
            ("not_checked", "It could not check for"),
        ):
            if titles := [DESCRIPTIONS[name].title for name in self.select_checks(status)]:
                sentences.append(f"{opening}: {'; '.join(titles)}.")
        scores = {name: self._format_auroc(name) for name, baseline in self.baselines.items() if baseline}
        if self.baselines.get("as_split") is self.baselines.get("split_by_patient"):
            scores.pop("as_split", None)
        if own_score := scores.pop("predictions", None):
            sentences.append(f"Our model's AUROC was {own_score}.")
        if scores:
            model = (
                "the unchanged pipeline" if self.subject == "pipeline" else "an untuned LightGBM model with one seed"
            )
            phrases = [
                f"{score} {'with ' * name.endswith('only')}{BASELINE_TITLES[name]}" for name, score in scores.items()
            ]
            sentences.append(f"The AUROC of {model} was {format_list(phrases)}.")
        if "noise" in scores:
            sentences.append(f"The noise consisted of {NOISE_DEFINITION}.")
        if scores or own_score:
            sentences.append(
                f"Intervals are 95% confidence intervals from {RESAMPLES} bootstrap resamples of patients."
            )
        return " ".join(sentences)

    def _describe_check(self, name: str) -> dict[str, Any]:
        check, (title, remedy) = self.checks[name], DESCRIPTIONS[name]
        return asdict(check) | {"title": title, "remedy": remedy if check.status == "fail" else None}

    def to_dict(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "name": self.name,
            **self.counts,
            "summary": self.format_summary(),
            "checks": {name: self._describe_check(name) for name in self.checks},
            "baselines": self.baselines,
            "notes": self.notes,
            "methods": self.format_methods(),
        }

    def write_report(self, output_directory: str | Path) -> Path:
        """Write the self-contained `index.html`, and return its path."""
        from sepsislib.reporting.audit_page import write_audit_page  # importing Matplotlib is slow

        labels = {name: (BASELINE_TITLES[name], self._format_auroc(name)) for name in self.baselines}
        content = self.to_dict() | {"baseline_labels": labels, "noise_definition": NOISE_DEFINITION}
        return write_audit_page(Path(output_directory), content)

    def __repr__(self) -> str:
        lines = [f"Audit of {self.name}: {self.counts['rows']:,} rows of {self.counts['patients']:,} patients.", ""]
        for status in ("fail", "pass", "not_checked"):
            for name in self.select_checks(status):
                remedy = f" Remedy: {DESCRIPTIONS[name].remedy}" * (status == "fail")
                text = f"{status:13}{name:23}{self.checks[name].evidence}{remedy}"
                lines.append(fill(text, LINE_WIDTH, subsequent_indent=" " * 36, break_on_hyphens=False))
        if self.baselines:
            lines += ["", f"{'':20}AUROC (95% confidence interval)"]
            lines += [f"{BASELINE_TITLES[name]:20}{self._format_auroc(name)}" for name in self.baselines]
        return "\n".join([*lines, "", *self.notes, fill(self.format_summary(), LINE_WIDTH)])
