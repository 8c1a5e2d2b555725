"""How a config names what makes an engine's model. Planning and the cells both read it."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

BUILT_IN = ("spectral", "pymks")
OWN = "own"  # what the tables call the features and the regressor of a user's factory


class FactoryName(NamedTuple):
    place: str  # a Python file, or a module
    name: str

    @property
    def is_file(self) -> bool:
        return self.place.endswith(".py")


def split_factory(text: str) -> FactoryName | None:
    """None unless it has the form FILE.py:name or package.module:name."""
    found = re.fullmatch(r"(.+\.py|\w+(?:\.\w+)*):(\w+)", text)
    return FactoryName(*found.groups()) if found else None


def module_of(factory: str) -> str:
    """The module of mkscale that holds its engine."""
    return f"engines.{factory if factory in BUILT_IN else OWN}"


def make_importable(factory: str) -> None:
    """The folders come last, so that a stray file of the user's hides no library."""
    if named := split_factory(factory):
        beside = [Path(named.place).absolute().parent] if named.is_file else []
        sys.path += map(str, [*beside, Path.cwd()])
