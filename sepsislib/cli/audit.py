"""The subcommand that audits a user's own table for leakage."""

import argparse
import json
from pathlib import Path

from sepsislib.cli.arguments import Commands, add_command, print_note


def _run_audit(options: argparse.Namespace) -> int:
    from sepsislib.audit import audit_table

    if options.report:
        from sepsislib.reporting.audit_page import check_output_directory

        check_output_directory(options.report)
    names = ("id", "time", "label", "split", "predictions", "ignore", "mapping", "skip")
    result = audit_table(options.table, **{name: getattr(options, name) for name in names})
    print(json.dumps(result.to_dict()) if options.json else result)
    if options.report:
        print_note(f"Wrote {result.write_report(options.report)}.")
    return 1 if result.failed else 0


def add_commands(commands: Commands) -> None:
    description = "Check a table of repeated measurements for leakage. Exit with 1 if a check fails."
    audit = add_command(commands, _run_audit, "audit", description)
    audit.add_argument("table", type=Path, metavar="TABLE", help="CSV, Parquet or xlsx, as your model receives it")
    audit.add_argument("--id", required=True, metavar="COL", help="the patient's id")
    audit.add_argument("--time", required=True, metavar="COL", help="a number in any unit, or a date and time")
    audit.add_argument("--label", required=True, metavar="COL", help="the outcome, 0 or 1")
    audit.add_argument("--split", metavar="COL", help="each row's partition, such as train or test, or its fold")
    audit.add_argument("--predictions", type=Path, metavar="FILE", help="the id and time columns, and your score")
    audit.add_argument(
        "--ignore", nargs="+", action="extend", default=[], metavar="COL", help="columns that are not model inputs"
    )
    audit.add_argument("--skip", nargs="+", action="extend", default=[], metavar="CHECK", help="report as not_checked")
    audit.add_argument("--mapping", type=Path, metavar="FILE", help="the encoding, decimal or date_format, in YAML")
    audit.add_argument("--report", type=Path, metavar="DIR", help="write index.html, with a methods paragraph")
    audit.add_argument("--json", action="store_true")
