"""The target in one cell of a table, or why there is none."""

import math
import warnings
from dataclasses import dataclass

from mkscale.data.tables import WORKBOOK_SUFFIXES, Row, Table, folded
from mkscale.errors import InputError

_NO_VALUE = ("", "nan", "na", "n/a", "#n/a")  # as NumPy, R, people and spreadsheets write it


@dataclass(frozen=True)
class Gaps:
    """Which samples may lack a target, and get NaN."""

    unconverged: bool = False
    unlabelled: bool = False
    way_out: str = ""  # how to allow the unlabelled ones, if the user can

    def admit(self, problem: str) -> None:
        """A sample has no label, which is an error unless that is allowed."""
        if not self.unlabelled:
            raise InputError(problem + self.way_out)


def did_not_converge(table: Table, row: Row) -> bool:
    return table.is_of_labels and row[table.position("converged")].lower() == "false"


def target_in(table: Table, row: Row, column: str, gaps: Gaps, value: float) -> float:
    """Return the `value` that was read from a cell, or explain why it is no target."""
    if (gaps.unconverged or gaps.unlabelled) and did_not_converge(table, row):
        return math.nan
    path, text = table.path, row[table.position(column)]
    if math.isnan(value):
        found = f"holds {text!r}" if text else "is empty"
        if not text and path.suffix.lower() in WORKBOOK_SUFFIXES:
            found += ", or a formula with no saved result"
        remedy = _why_unlabelled(table, row, folded(column)) or "Write a plain number there."
        problem = f"{path}, {row.place}: '{column}' {found}. {remedy}"
        is_blocked = text.lower() == "inf" and folded(column).startswith("tau")
        if not (text.lower() in _NO_VALUE or is_blocked):
            raise InputError(problem)
        gaps.admit(problem)
        if is_blocked:
            warnings.warn(
                f"Samples that no path crosses have no '{column}' in {path}, and are left out. So "
                "the model cannot know of such samples. The diffusivity is 0 there, and needs none "
                "left out.",
                stacklevel=1,
            )
    return value


def _why_unlabelled(table: Table, row: Row, column: str) -> str | None:
    """The reason and the remedy, if the table is one that `mkscale label` wrote."""
    if not table.is_of_labels:
        return None
    converged = row[table.position("converged")].lower()
    if not converged:
        return "The table is unfinished. Run the same mkscale label command again to resume it."
    if converged == "false":
        return "That sample did not converge. Run mkscale label again with a higher --max-iter."
    if column.startswith("tau"):
        other = column.replace("tau", "diffusivity")
        return f"No path crosses that sample. Fit '{other}', which is 0 there, or use larger tiles."
    if column.startswith("nu"):
        return "That sample is not held together along an axis. Fit a modulus, or use larger tiles."
    return None
