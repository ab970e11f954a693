"""The subcommands that run the study, build its site and verify a run."""

import argparse
from pathlib import Path

from sepsislib.cli.arguments import Commands, add_command, add_source_arguments, non_negative_int
from sepsislib.core.errors import InputError


def _run_study(options: argparse.Namespace) -> None:
    from sepsislib.core.files import write_text
    from sepsislib.execution.runner import RunOptions, run_study
    from sepsislib.reporting.front_page import render_readme
    from sepsislib.reporting.latex import write_latex_tables
    from sepsislib.reporting.run_results import RunResults

    def write_report(run_directory: Path) -> None:
        from sepsislib.reporting.site.build import build_site  # deferred, because Sphinx is slow to import

        results = RunResults(run_directory)
        write_text(run_directory / "README.md", render_readme(results))
        write_latex_tables(run_directory, options.formats)
        build_site(results, run_directory)

    given = {name: value for name in RunOptions._fields if (value := getattr(options, name)) is not None}
    print(run_study(RunOptions(**given), write_report) / "index.html")


def _build_report(options: argparse.Namespace) -> None:
    from sepsislib.execution.manifest import PUBLISHED
    from sepsislib.notebooks import PACKAGE
    from sepsislib.reporting.run_results import RunResults
    from sepsislib.reporting.site.build import build_site

    run_directory = options.run or PUBLISHED
    # Never write into the installed package.
    default_directory = Path("reports", "published-site") if run_directory.is_relative_to(PACKAGE) else run_directory
    print(build_site(RunResults(run_directory), options.out or default_directory).resolve())


def _verify_run(options: argparse.Namespace) -> int:
    from sepsislib.execution.manifest import PUBLISHED
    from sepsislib.execution.verify import Verification, verify_run

    if options.recompute:
        from sepsislib.scoreboard.recompute import recompute_front_page

        result = Verification.from_table(recompute_front_page(options.run or PUBLISHED, options.data))
    elif options.run and not options.data:
        result = verify_run(options.run, options.against)
    else:
        raise InputError("Pass RUN_DIR to compare a run with the published one, or --recompute [--data SOURCE].")
    print(result.format_report())
    return 1 if result.select_checks("failed") else 0


def add_commands(commands: Commands) -> None:
    run = add_command(commands, _run_study, "run", "Run the study's notebooks and write the report.")
    add_source_arguments(run, with_onsets=True, option="--data")
    run.add_argument("--events", default="simulated", help="comma-separated sources with antibiotics, such as MIMIC")
    run.add_argument("--external", default="simulated", metavar="SOURCE", help="other hospitals, for notebook 25")
    run.add_argument("--profile", default="quick", choices=["quick", "standard", "paper"])
    run.add_argument("--only", nargs="+", metavar="NUMBER", help="run just these notebooks")
    run.add_argument("--out", type=Path, metavar="DIR", help="default: reports/<data>-<profile>")
    run.add_argument(
        "--jobs",
        type=non_negative_int,
        default=0,
        metavar="N",
        help="parallel fits; default: one per core, as memory allows",
    )
    run.add_argument("--seed", type=non_negative_int, metavar="N", help="for training; folds and resamples stay fixed")
    run.add_argument("--scheduler", default="", metavar="ADDRESS", help="send the fits to a Dask cluster")
    run.add_argument("--show-patients", action="store_true", help="show single patients even if the data are not open")
    run.add_argument(
        "--formats", nargs="+", default=[], choices=["tex", "pdf", "svg"], help="additional table or figure formats"
    )

    report = add_command(commands, _build_report, "report", "Build a run's site from its executed notebooks.")
    report.add_argument("run", nargs="?", type=Path, metavar="RUN_DIR", help="default: the published report")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: the run directory")

    verify = add_command(commands, _verify_run, "verify", "Check a run against the published one, or its predictions.")
    verify.add_argument("run", nargs="?", type=Path, metavar="RUN_DIR", help="with --recompute, default: the published")
    reference = verify.add_mutually_exclusive_group()
    reference.add_argument("--against", type=Path, metavar="DIR", help="default: the published report")
    reference.add_argument("--recompute", action="store_true", help="rebuild the front page's figures from predictions")
    verify.add_argument("--data", metavar="SOURCE", help="the labels for --recompute; default: the run's open data set")
