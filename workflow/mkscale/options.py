"""Options that are declared once, and serve Python, the command line and a study's config.

A set of options is a frozen dataclass whose fields come from `option`. `cli/arguments.py` makes
flags of them, and `study/schema.py` keys.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple, Self

from mkscale.errors import InputError, is_whole


class OptionError(InputError):
    """A wrong option. `problem` completes a sentence that starts with its name."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"`{self.name}` {self.problem}."


class Kind(NamedTuple):
    """The values that an option takes. Both functions refuse others with a ValueError."""

    check: Callable[[Any], Any]  # from what Python was given to the value that is kept
    parse: Callable[[str], Any] = str  # from typed text to what Python would be given
    metavar: str = "VALUE"


def option(default: Any, kind: Kind, help: str) -> Any:
    """Return a dataclass field that declares an option."""
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True)
class Options:
    """The base of a set of options."""

    @classmethod
    def kinds(cls) -> dict[str, Kind]:
        return {one.name: one.metadata["kind"] for one in fields(cls) if one.metadata}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Check the options among `given`. One that is missing or None takes its default."""
        checked = {}
        for name, kind in cls.kinds().items():
            try:
                if given.get(name) is not None:
                    checked[name] = kind.check(given[name])
            except InputError:  # It is a whole message already.
                raise
            except ValueError as error:
                raise OptionError(name, str(error)) from None
        options = cls(**checked)
        options.check()
        return options

    def check(self) -> None:
        """Raise an OptionError if the options do not go together."""


def as_list(value: Any) -> list[Any]:
    """Return one value, or several, as a list."""
    is_several = isinstance(value, Collection) and getattr(value, "ndim", None) != 0
    return list(value) if is_several and not isinstance(value, str) else [value]


def parse_number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"must be a number, not {text!r}")


def parse_numbers(text: str) -> list[float]:
    return [parse_number(word) for word in text.strip("()[] ").split(",")]


def parse_wholes(text: str) -> list[int]:
    words = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[] "))
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"must be whole numbers, separated by commas, not {text!r}")
    return list(map(int, words))


def whole(least: int) -> Kind:
    """Return the kind of the whole numbers from `least` on."""

    def check(value: Any) -> int:
        if not is_whole(value, least):
            raise ValueError(f"must be a whole number of at least {least}, not {value!r}")
        return int(value)

    return Kind(check, lambda text: check(int(text) if text.isdecimal() else text), "N")


def one_of(*words: str) -> Kind:
    """Return the kind of a choice among `words`."""

    def check(value: Any) -> str:
        if not (isinstance(value, str) and value in words):
            raise ValueError(f"must be {' or '.join(map(repr, words))}, not {value!r}")
        return value

    return Kind(check, check, f"{{{','.join(words)}}}")


def _number(value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
        raise ValueError(f"must be a number, not {value!r}")
    return float(value)


def _grid(value: Any) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, Collection) else ()
    if len(sizes) not in (2, 3) or not all(is_whole(size, 1) for size in sizes):
        raise ValueError(f"must be two or three positive whole numbers, not {value!r}")
    return tuple(map(int, sizes))


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"must be true or false, not {value!r}")
    return bool(value)


_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], False)
BOOLEAN = Kind(_boolean, lambda text: _TRUTHS.get(text.lower(), text))
NUMBER = Kind(_number, parse_number)
GRID = Kind(_grid, lambda text: list(_grid(parse_wholes(text))), "A,B[,C]")
NAME = Kind(str, metavar="NAME")
