"""The arguments that several commands share, and the types of their values."""

import argparse
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from mkscale.io.formats import FORMAT_NAMES
from mkscale.io.options import ReadOptions
from mkscale.options import BOOLEAN, Options, parse_number, parse_numbers, parse_wholes


def in_units(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Make an argument's type of a function, so that argparse prints its ValueError."""

    def checked(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


number, numbers = in_units(parse_number), in_units(parse_numbers)


def path(text: str) -> Path:
    return Path(text).expanduser()


def wholes(least: int, *counts: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        values = in_units(parse_wholes)(text)
        if min(values) < least or (counts and len(values) not in counts):
            amount = " or ".join(map(str, counts))
            raise argparse.ArgumentTypeError(
                f"needs {amount or 'one or more'} whole numbers of at least {least}, separated by "
                f"commas, not {text!r}"
            )
        return values

    return parse


def count(text: str) -> int:
    digits = re.sub(r"[,_](?=\d{3}\b)", "", text)
    if not (digits.isdecimal() and 1 <= int(digits) <= 10**12):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 10^12, not {text!r}")
    return int(digits)


def region(text: str) -> list[slice]:
    ranges = []
    for word in text.strip("()[] ").split(","):
        if not (found := re.fullmatch(r"\s*(\d{1,12})?\s*:\s*(\d{1,12})?\s*", word)):
            raise argparse.ArgumentTypeError(
                "needs a range of voxels START:STOP for each axis, counted from 0, such as "
                f"0:128,:,: and not {text!r}"
            )
        start, stop = (int(end) if end else None for end in found.groups())
        if stop is not None and stop <= (start or 0):
            raise argparse.ArgumentTypeError(f"{word!r} is empty, so end it after its start")
        ranges.append(slice(start, stop))
    return ranges


def per_cent(text: str) -> float:
    if (value := number(text.removesuffix("%"))) < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text!r}")
    return value


def condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be like layout=stored, not {text!r}")
    return name.strip().lower().replace(" ", "_"), value.strip()


SOURCE = f"a file, a folder or a quoted pattern: {FORMAT_NAMES}"


class Once(argparse.Action):
    """An option that people repeat for several values, of which argparse would keep the last."""

    def __call__(self, parser: Any, given: Any, value: Any, flag: str | None = None) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"{flag} is given twice. Give it once, with commas between its numbers")
        setattr(given, self.dest, value)


def add_force(parser: argparse.ArgumentParser) -> None:
    anyway = "overwrite an output even if mkscale did not write it, or it was edited since"
    parser.add_argument("--force", action="store_true", help=anyway)


USUAL_WITHIN = 1


def add_within(parser: argparse.ArgumentParser, subject: str) -> None:
    def positive(text: str) -> float:
        if not 0 < (value := per_cent(text)) < 100:
            raise argparse.ArgumentTypeError(f"must be between 0 and 100, not {text!r}")
        return value

    text = f"say which size gives {subject} this standard error (default: {USUAL_WITHIN})"
    parser.add_argument("--within", type=positive, metavar="PER_CENT", help=text)


def add_options(group: Any, options: type[Options], **otherwise: dict[str, Any] | None) -> None:
    """Add a flag for each option. One that is not given is None, so that it takes its default.

    `otherwise` has, by an option's name, other keywords for `add_argument` and perhaps another
    "flag"; or None, to leave the option out.
    """
    for option in fields(options):
        if (changes := otherwise.get(option.name, {})) is None or not option.metadata:
            continue
        kind, flag = option.metadata["kind"], option.name.replace("_", "-")
        keywords = {"flag": f"--{flag}", "type": in_units(kind.parse), "metavar": kind.metavar}
        if kind is BOOLEAN:
            flag = f"--no-{flag}" if option.default else f"--{flag}"
            keywords = {"flag": flag, "action": "store_const", "const": not option.default}
        text = option.metadata["help"].replace("%", "%%")  # argparse would fill it in
        keywords |= {"dest": option.name, "help": text, **changes}
        group.add_argument(keywords.pop("flag"), **keywords)


def add_reading(parser: argparse.ArgumentParser, *, several_tiles: bool = False) -> None:
    repeated: dict[str, Any] = {
        "action": "append",
        "help": "cut each structure into samples of this shape; repeat it to compare sizes",
    }
    group, once = parser.add_argument_group("reading"), {"action": Once}
    add_options(group, ReadOptions, tile=repeated if several_tiles else once, threshold=once)


def add_computing(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("computing")
    cluster = "a running Dask cluster's address or scheduler file (default: this machine's cores)"
    group.add_argument("--scheduler", metavar="ADDRESS", help=cluster)
    place = "gpu needs CuPy (default: %(default)s)"
    group.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help=place)
    return group


FILE: dict[str, Any] = {"type": path, "metavar": "FILE"}
RUNS = "a study's runs.csv, or any table with the columns samples, chunks, workers and seconds"


def add_where(parser: Any) -> None:
    rows = "use only the rows with this value, such as layout=stored; can be repeated"
    parser.add_argument(
        "--where",
        type=condition,
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help=rows,
    )


def add_model_and_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=path, metavar="MODEL", help="a file that `mkscale fit` wrote")
    add("source", type=path, metavar="SOURCE", help=SOURCE)


def add_targets(parser: argparse.ArgumentParser, column: str, needs_column: bool) -> None:
    add = parser.add_argument
    table = (
        "CSV, TSV or xlsx, whose rows pair with files by a name column, or else by order; "
        "or an HDF5, npz or MATLAB file"
    )
    add("--targets", type=path, required=True, metavar="TABLE", help=table)
    add("--column", action="append", required=needs_column, metavar="NAME", help=column)
    add("--labelled-only", action="store_true", help="leave out the samples that have no label")
