"""Arguments, argument types and stderr output that the subcommands share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

SOURCE_HELP = "a table, a folder of tables, Challenge files, a MIMIC or eICU folder, an open set's name, or simulated"

Commands = argparse._SubParsersAction


def print_note(text: str) -> None:
    print(text, file=sys.stderr)


def non_negative_float(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"{text} is out of range. Pass a number of 0 or more.")
    return float(text)


def non_negative_int(text: str) -> int:
    non_negative_float(text)
    return int(text)


def add_command(commands: Commands, action: Callable, name: str, description: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=description, description=description, allow_abbrev=False)
    command.set_defaults(action=action, command=name)
    return command


def add_source_arguments(command: argparse.ArgumentParser, with_onsets: bool, option: str | None = None) -> None:
    """Add the source, --mapping and optionally --onsets. The source is positional unless `option` names a flag."""
    if option:
        command.add_argument(option, default="simulated", help=SOURCE_HELP)
    else:
        command.add_argument("data", metavar="SOURCE", help=SOURCE_HELP)
    command.add_argument("--mapping", type=Path, metavar="FILE", help="your column names and units, in YAML")
    if with_onsets:
        command.add_argument("--onsets", type=Path, metavar="FILE", help="a table of patient_id and onset")
