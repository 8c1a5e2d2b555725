"""The `mkscale` command."""

import argparse
import io
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path

from mkscale import __version__
from mkscale.cli.init import init
from mkscale.cli.label_options import add_label
from mkscale.cli.model_options import add_fit, add_predict, add_score
from mkscale.cli.options import add_advise, add_compare, add_info, add_trace
from mkscale.errors import MkscaleError, describe_os_error, with_options

_RUN_EXAMPLES = """\
The study is config/config.yaml, or the built-in quick study if there is no such file.
All cores are used unless --cores says otherwise. Every argument goes to Snakemake:

  mkscale run -n                        list what would run
  mkscale run --configfile mine.yaml    run another study
  mkscale run --cores 4                 use four cores, and skip cells that need more
  mkscale run results/cells/CELL/record.json
                                        run one cell; a figure works likewise
  mkscale run --profile profiles/slurm  send each job to the queue; or pbs, or sge.
                                        Add -n to see every request first
  mkscale run --config model.degree=2   change one key of the config
  mkscale run --touch                   keep the results after a harmless edit
  mkscale run -p                        show Snakemake's own log and each command
  mkscale run --sdm conda               run each job in its conda environment
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mkscale",
        description="Predict a property from microstructures, and measure how that scales.",
    )
    parser.add_argument("--version", action="version", version=f"mkscale {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add_info(commands)
    add_label(commands)
    add_fit(commands)
    add_predict(commands)
    add_score(commands)
    add_trace(commands)
    add_advise(commands)
    add_compare(commands)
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
    checker = commands.add_parser(
        "doctor",
        help="check the packages, the file system, the GPUs and the scheduler",
        description="Check that a study can run from the current folder, and say what to fix. "
        "The exit status is 1 if something must be fixed.",
    )
    checker.add_argument("--profile", help="also check this cluster, such as profiles/slurm")
    checker.add_argument(
        "--submit", action="store_true", help="also run one tiny job, which checks a compute node"
    )
    checker.add_argument(
        "--wait", default="15m", metavar="TIME", help="then cancel that job (default: %(default)s)"
    )
    return parser


def _data_command(given: argparse.Namespace) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {with_options(str(message))}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # R² must not end a run in an ASCII locale
    try:
        return int(getattr(import_module(f"mkscale.cli.{given.command}"), given.command)(given))
    except MkscaleError as error:
        raise MkscaleError(with_options(str(error))) from None
    except MemoryError:
        raise MkscaleError("Out of memory. Use smaller samples, or set --memory-limit.") from None


def _with_negative_values(arguments: list[str]) -> list[str]:
    """argparse would take -1,0,1 or -3e38 for an option."""
    joined: list[str] = []
    for word in arguments:
        if re.match(r"-\.?\d", word) and joined and re.fullmatch(r"--[a-z-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def main() -> int:
    arguments = sys.argv[1:]
    try:
        if arguments[:1] == ["run"] and not {"-h", "--help"} & set(arguments):
            from mkscale.cli.run import run

            run(arguments[1:])
            return 0
        given, unknown = _parser().parse_known_args(_with_negative_values(arguments))
        if unknown:
            hint = ". For several files, give a folder or put the pattern in quotes"
            _parser().error(
                f"unrecognized argument {unknown[0]}" + hint * Path(unknown[0]).is_file()
            )
        if given.command == "doctor":
            from mkscale.cli.doctor import doctor

            return doctor(given.profile, submit=given.submit, wait=given.wait)
        return init(given.folder) if given.command == "init" else _data_command(given)
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except MkscaleError as error:
        problem = str(error)
    except OSError as error:
        problem = describe_os_error(error) or f"{error}."
    if arguments[0] != "compare":
        sys.exit(f"Error: {problem}")
    print(f"Error: {problem}", file=sys.stderr)
    return 2  # since 1 means a regression
