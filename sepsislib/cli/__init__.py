"""The `sepsis` command. Each subcommand imports its dependencies lazily, so that `predict` starts quickly."""

import argparse
import sys

from sepsislib import __version__
from sepsislib.cli import audit, benchmark, data, models, runs, validation
from sepsislib.cli.arguments import print_note
from sepsislib.core.errors import InputError
from sepsislib.scratch import handle_stop_signals, remove_abandoned_scratch

# LightGBM imports these if they are available, which would triple the start-up time.
BLOCKED_IMPORTS = {
    "predict": ["sklearn", "dask", "matplotlib"],
    "evaluate": ["sklearn", "dask"],
    "audit": ["sklearn", "dask"],
}


def _build_parser() -> argparse.ArgumentParser:
    description = "Early sepsis prediction. Research software, not a medical device."
    parser = argparse.ArgumentParser("sepsis", description=description)
    parser.add_argument("--version", action="version", version=f"sepsis {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (runs, data, models, validation, benchmark, audit):
        module.add_commands(commands)
    return parser


def main(arguments: list[str] | None = None) -> int:
    exit_status = None
    with handle_stop_signals() as signals:
        try:
            options = _build_parser().parse_args(arguments)
            if arguments is None:  # invoked from the command line, so no caller shares this process
                sys.modules.update(dict.fromkeys(BLOCKED_IMPORTS.get(options.command, []), None))  # type: ignore[arg-type]
            remove_abandoned_scratch()
            exit_status = options.action(options)
        except BaseException as error:
            # An interrupted library may raise its own exception, so a received signal takes precedence.
            if not signals:
                if not isinstance(error, InputError | OSError):
                    raise
                print_note(f"sepsis: {error}")
                return 1
        if signals:
            remove_abandoned_scratch()  # left by the terminated workers
            return 128 + signals[0]
    return exit_status or 0
