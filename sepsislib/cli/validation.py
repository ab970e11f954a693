"""The `evaluate` and `recalibrate` subcommands, which run on a hospital's labelled data."""

import argparse
import json
from pathlib import Path

from sepsislib.cli.arguments import Commands, add_command, add_source_arguments, non_negative_float, print_note


def _run_evaluate(options: argparse.Namespace) -> None:
    from sepsislib.hospital.evaluate import evaluate
    from sepsislib.reporting.validation_page.formatting import format_threshold
    from sepsislib.tables import number, with_interval

    names = ("mapping", "onsets", "report", "review", "model", "alarm_budget", "subgroups", "lower_is_worse")
    arguments = {name: getattr(options, name) for name in names}
    metrics = evaluate(options.data, options.predictions, **arguments, note=print_note)
    if options.json:
        print(json.dumps({name: value if value == value else None for name, value in metrics.items()}))
        return
    lines = {name: with_interval(metrics, name, "not judged") for name in metrics if f"{name}_low" in metrics}
    lines |= {name: number(metrics[name], "none") for name in metrics if name.endswith("hours_before_treatment")}
    lines["threshold_for_budget"] = format_threshold(metrics["threshold_for_budget"])
    width = max(map(len, lines)) + 2
    print("\n".join(f"{name:{width}}{text}" for name, text in lines.items()))


def _run_recalibrate(options: argparse.Namespace) -> None:
    from sepsislib.hospital.recalibrate import METRIC_LABELS, recalibrate
    from sepsislib.tables import with_interval

    arguments = {name: getattr(options, name) for name in ("model", "alarm_budget", "mapping", "onsets")}
    record = recalibrate(options.data, options.out, **arguments, note=print_note).training["recalibration"]
    before, after = (
        {name: float("nan") if value is None else value for name, value in record[stage].items()}
        for stage in ("before", "held_out")
    )
    print(f"{'with 95% intervals':38}{'before':26}after, on held-out patients")
    for name, label in METRIC_LABELS.items():
        print(f"{label:38}{with_interval(before, name, 'none'):26}{with_interval(after, name, 'none')}")


def _add_model_and_budget_arguments(command: argparse.ArgumentParser, model_help: str) -> None:
    command.add_argument("--model", type=Path, metavar="MODEL_DIR", help=f"{model_help}; default: the shipped one")
    budget_help = "false alerts a patient-day; default: 0.5"
    command.add_argument("--alarm-budget", type=non_negative_float, default=0.5, metavar="N", help=budget_help)


def add_commands(commands: Commands) -> None:
    description = "Score predictions against labelled data, and against NEWS."
    evaluate = add_command(commands, _run_evaluate, "evaluate", description)
    add_source_arguments(evaluate, with_onsets=True)
    evaluate.add_argument(
        "predictions", type=Path, nargs="+", metavar="PREDICTIONS.csv", help="the first is compared with any others"
    )
    evaluate.add_argument("--json", action="store_true")
    evaluate.add_argument("--report", type=Path, metavar="DIR", help="write a validation page for a committee")
    review_help = "write a page of single cases and a table of stays; both are patient data"
    evaluate.add_argument("--review", type=Path, metavar="DIR", help=review_help)
    _add_model_and_budget_arguments(evaluate, "the model that made the first predictions")
    evaluate.add_argument(
        "--subgroup",
        dest="subgroups",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of SOURCE whose groups the page shows; may be repeated",
    )
    evaluate.add_argument(
        "--lower-is-worse",
        action="append",
        default=[],
        metavar="FILE",
        help="a predictions file whose score falls as a patient worsens; may be repeated",
    )

    description = "Fit a model's risks to your patients, and its threshold to your alarm budget."
    recalibrate = add_command(commands, _run_recalibrate, "recalibrate", description)
    add_source_arguments(recalibrate, with_onsets=True)
    recalibrate.add_argument("--out", type=Path, required=True, metavar="MODEL_DIR")
    _add_model_and_budget_arguments(recalibrate, "the model to start from")
