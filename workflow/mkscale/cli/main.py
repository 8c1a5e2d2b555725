"""The `mkscale` command."""

import argparse
import sys
from pathlib import Path

from mkscale import __version__
from mkscale.cli.init import init
from mkscale.errors import MkscaleError

_RUN_EXAMPLES = """\
The study is config/config.yaml, or the built-in quick study if there is no such file.
All cores are used unless --cores says otherwise. Every argument goes to Snakemake:

  mkscale run -n                        list what would run
  mkscale run --configfile mine.yaml    run another study
  mkscale run --cores 4                 use four cores, and skip cells that need more
  mkscale run results/cells/CELL/record.json
                                        run one cell; a figure works likewise
  mkscale run -p                        show Snakemake's own log and each command
  mkscale run --sdm conda               run each job in its conda environment
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mkscale", description="Measure how microstructure-to-property pipelines scale."
    )
    parser.add_argument("--version", action="version", version=f"mkscale {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    starter = commands.add_parser(
        "init",
        help="write an editable config/ and profiles/",
        description="Write an editable config/ and profiles/. Files that exist are kept.",
    )
    starter.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: here"
    )
    commands.add_parser(
        "run",
        help="run a study in the current folder",
        usage="mkscale run [SNAKEMAKE ARGUMENTS]",
        description="Run a study in the current folder, or what is left of it.",
        epilog=_RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return parser


def main() -> int:
    arguments = sys.argv[1:]
    try:
        if arguments[:1] == ["run"] and not {"-h", "--help"} & set(arguments):
            from mkscale.cli.run import run

            run(arguments[1:])
        return init(_parser().parse_args(arguments).folder)
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}.")
