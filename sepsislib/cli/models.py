"""The `train`, `predict` and `folds` subcommands."""

import argparse
from pathlib import Path

from sepsislib.cli.arguments import (
    SOURCE_HELP,
    Commands,
    add_command,
    add_source_arguments,
    non_negative_float,
    print_note,
)
from sepsislib.core.errors import InputError


def _parse_optional_path(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def _run_train(options: argparse.Namespace) -> None:
    from sepsislib.hospital.train import train

    arguments = (options.data, options.out, options.recipe, options.mapping, options.onsets)
    train(*arguments, note=print_note, from_model=options.from_model, inputs=options.inputs)


def _run_predict(options: argparse.Namespace) -> None:
    from sepsislib.hospital.predict import PredictOptions, predict_to_files

    if not options.out and not options.challenge_format:
        raise InputError("No output was specified. Pass --out FILE.csv, --challenge-format DIR, or both.")
    settings = PredictOptions(
        options.explain, options.threshold, options.latest, options.as_of, options.suppress_on_antibiotics
    )
    outputs = (options.out, options.challenge_format)
    predict_to_files(options.data, *outputs, options.model, options.mapping, settings, print_note)


def _run_folds(options: argparse.Namespace) -> None:
    from sepsislib.benchmark.folds import write_folds

    arguments = (options.data, options.out, options.hours, options.profile, options.mapping, options.onsets)
    write_folds(*arguments, note=print_note, by=options.by)


def add_commands(commands: Commands) -> None:
    train = add_command(commands, _run_train, "train", "Train a predictor on labelled data, or adapt one to them.")
    train.add_argument("data", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    for option, description in {
        "--mapping": "your column names and units, in YAML; once for all sources, or once for each",
        "--onsets": "a table of patient_id and onset; once for each source",
    }.items():
        option_help = f"{description}, with - for none"
        train.add_argument(option, type=_parse_optional_path, action="append", metavar="FILE", help=option_help)
    train.add_argument("--out", type=Path, required=True, metavar="MODEL_DIR")
    recipe_help = "default: bedside, or with --from challenge, which gains more and keeps no bedside guarantee"
    train.add_argument("--recipe", choices=["bedside", "challenge"], help=recipe_help)
    from_help = "blend this model with trees fitted to SOURCE"
    train.add_argument("--from", dest="from_model", metavar="MODEL_DIR|shipped", help=from_help)
    inputs_help = "also use any of GCS, Urine, Ventilated and Vasopressors"
    train.add_argument("--inputs", nargs="+", action="extend", default=[], metavar="NAME", help=inputs_help)

    predict = add_command(commands, _run_predict, "predict", "Give a risk for every hour of every patient.")
    add_source_arguments(predict, with_onsets=False)
    predict.add_argument("--model", type=Path, metavar="MODEL_DIR", help="default: the shipped bedside predictor")
    predict.add_argument("--out", type=Path, metavar="FILE.csv")
    predict.add_argument("--latest", action="store_true", help="only each stay's last row, with the age of its data")
    predict.add_argument("--as-of", metavar="TIME", help="with --latest: use what was known by this time")
    predict.add_argument("--explain", action="store_true", help="add each hour's top reasons")
    suppress_help = "raise no alarm during a course of antibiotics"
    predict.add_argument("--suppress-on-antibiotics", action="store_true", help=suppress_help)
    predict.add_argument(
        "--threshold", type=non_negative_float, metavar="RISK", help="alarm from this risk, not the model's own"
    )
    predict.add_argument(
        "--challenge-format", type=Path, metavar="DIR", help="a file a patient, for the Challenge's scorer"
    )

    folds = add_command(commands, _run_folds, "folds", "Write each patient's fold in the common benchmark.")
    add_source_arguments(folds, with_onsets=True)
    folds.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    folds.add_argument("--hours", type=Path, metavar="FILE.parquet", help="also write every hour's values and label")
    by_help = "hospital keeps each hospital in one fold; patient, the default, gives the benchmark's folds"
    folds.add_argument("--by", default="patient", choices=["patient", "hospital"], help=by_help)
    profiles = ["quick", "standard", "paper"]
    folds.add_argument("--profile", default="standard", choices=profiles, help="quick takes 1,000 patients")
