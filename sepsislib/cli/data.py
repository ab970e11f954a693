"""The `fetch`, `check` and `label` subcommands."""

import argparse
from pathlib import Path

from sepsislib.cli.arguments import Commands, add_command, add_source_arguments, non_negative_float, print_note
from sepsislib.core.errors import InputError


def _run_fetch(options: argparse.Namespace) -> None:
    from sepsislib.ingestion.fetch import fetch_dataset

    print(fetch_dataset(options.name, options.to))


def _run_check(options: argparse.Namespace) -> None:
    from sepsislib.core.files import write_text
    from sepsislib.ingestion.check import check_draft_path, check_source, draft_mapping

    if options.draft_mapping:
        check_draft_path(options.draft_mapping)
    result = check_source(options.data, options.mapping, options.onsets)
    print(result)
    if options.draft_mapping:
        write_text(options.draft_mapping, draft_mapping(result, options.mapping))
        print_note(f"The draft is in {options.draft_mapping}. Correct it, and give it as --mapping.")
    if result.errors:
        raise InputError(f"{options.data} failed validation. Fix the problems listed above.")


def _run_label(options: argparse.Namespace) -> None:
    from sepsislib.ingestion.label_command import label_source

    label_source(options.data, options.out, options.rule, options.window, options.onset, options.mapping, print_note)


def add_commands(commands: Commands) -> None:
    fetch = add_command(commands, _run_fetch, "fetch", "Download an open data set.")
    fetch.add_argument("name", choices=["physionet2019", "mimic-iii-demo", "mimic-iv-demo", "eicu-demo"])
    fetch.add_argument("--to", type=Path, metavar="DIR", help="default: your cache folder")

    check = add_command(commands, _run_check, "check", "Say what was read from a source, and list every problem.")
    add_source_arguments(check, with_onsets=True)
    check.add_argument("--draft-mapping", type=Path, metavar="FILE.yaml", help="write a mapping to start from")

    label = add_command(commands, _run_label, "label", "Find each stay's sepsis onset, with its evidence.")
    add_source_arguments(label, with_onsets=False)
    label.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    label.add_argument("--rule", choices=["challenge", "antibiotics", "mimic-code", "sakri", "sepsis-2"])
    label.add_argument(
        "--window", nargs=2, type=non_negative_float, metavar=("BEFORE", "AFTER"), help="hours around suspicion"
    )
    label.add_argument("--onset", choices=["earlier", "suspicion", "dysfunction"], help="which time is the onset")
