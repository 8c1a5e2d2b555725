"""The types of the commands' arguments: each turns a word into its value, or refuses it."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def wholes(least: int, *counts: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        words = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[] "))
        values = [int(word) for word in words if word.isdecimal()]
        if (
            len(values) < len(words)
            or min(values) < least
            or len(values) not in (counts or [len(values)])
        ):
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


def in_units(parse: Callable[[str], float]) -> Callable[[str], float]:
    def checked(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def number_or_nan(text: str) -> float:
    return math.nan if text.lower() == "nan" else number(text)


def numbers_or_path(text: str) -> list[float] | Path:
    if re.search(r"\.[A-Za-z]{2}", text):  # It has a suffix.
        return path(text)
    return numbers(text)


def numbers(text: str) -> list[float]:
    return [number(word) for word in text.strip("()[] ").split(",")]
