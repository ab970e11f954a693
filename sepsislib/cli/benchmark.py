"""The `compare` subcommand, which benchmarks an external model."""

import argparse
import json
from pathlib import Path
from typing import Any

from sepsislib.cli.arguments import Commands, add_command, add_source_arguments, print_note


def _replace_nan(value: Any) -> Any:
    """Replace NaN with None recursively, since JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _replace_nan(item) for name, item in value.items()}
    return value if value == value else None


def _run_compare(options: argparse.Namespace) -> None:
    from sepsislib.scoreboard.compare import compare
    from sepsislib.scoreboard.formatting import format_comparison

    result = compare(
        options.data,
        options.predictions,
        options.against,
        options.mapping,
        print_note,
        options.onsets,
        options.features,
    )
    if options.json:
        for text in result["flags"].values():
            print_note(f"FLAG. {text}")
    print(json.dumps(_replace_nan(result)) if options.json else format_comparison(result))


def add_commands(commands: Commands) -> None:
    compare = add_command(commands, _run_compare, "compare", "Rank out-of-fold predictions among the published models.")
    add_source_arguments(compare, with_onsets=True)
    compare.add_argument("predictions", type=Path, metavar="PREDICTIONS.csv", help="patient_id, hour and risk")
    compare.add_argument("--against", type=Path, metavar="RUN_DIR", help="a run on these data; default: the published")
    compare.add_argument(
        "--features", type=Path, metavar="FILE", help="patient_id, hour and the model's inputs, to check for leakage"
    )
    compare.add_argument("--json", action="store_true")
