"""The `mkscale` command."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from mkscale import __version__
from mkscale.errors import MkscaleError, describe_os_error, with_options

# Each is a module of this package, with DESCRIPTION, `add_arguments` and a function of its name.
COMMANDS = {
    "info": "show what would be read from your files, or what a model was trained on",
    "describe": "measure fractions, interface areas, sizes and what is connected",
    "label": "solve for the stiffness, conductivity or tortuosity of your structures",
    "fit": "fit a model to your structures and measurements",
    "predict": "predict with a saved model, or map a scan",
    "score": "test a saved model on new labelled samples",
    "trace": "say where a Dask computation's time went",
    "advise": "forecast time and memory, and say what to request",
    "compare": "find slow-downs and lost accuracy between two studies",
    "init": "write an editable config/ and profiles/",
    "run": "run a study in the current folder",
    "doctor": "check the packages, the file system, the GPUs and the scheduler",
}


def new_parser(chosen: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """Return a parser that knows the arguments of the chosen commands, and loads no others."""
    parser = argparse.ArgumentParser(
        prog="mkscale",
        description="Predict a property from microstructures, and measure how that scales.",
    )
    parser.add_argument("--version", action="version", version=f"mkscale {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        own = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name in chosen:
            module = import_module(f"mkscale.cli.{name}")
            own.description, own.epilog = module.DESCRIPTION, getattr(module, "EXAMPLES", None)
            module.add_arguments(own)
    return parser


def _execute(given: argparse.Namespace) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {with_options(str(message))}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # R² must not end a run in an ASCII locale
    try:
        return int(getattr(import_module(f"mkscale.cli.{given.command}"), given.command)(given))
    except MkscaleError as error:
        raise MkscaleError(with_options(str(error))) from None
    except MemoryError:
        other = ", or set --memory-limit" if "memory_limit" in given else ""
        raise MkscaleError(f"Out of memory. Use smaller samples{other}.") from None


def _with_negative_values(arguments: list[str]) -> list[str]:
    """Join a flag to a value such as -1,0,1, which argparse would take for another flag."""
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
        parser = new_parser(arguments[:1])
        given, unknown = parser.parse_known_args(_with_negative_values(arguments))
        if unknown:
            fix = f"See mkscale {given.command} --help"
            if Path(unknown[0]).is_file():
                fix = "For several files, give a folder or put the pattern in quotes"
            elif re.fullmatch(r"[\d.,e-]*\d", unknown[0]):
                fix = "Join several values by commas, without spaces"
            parser.error(f"unrecognized argument {unknown[0]}. {fix}")
        return _execute(given)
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
