"""What a command prints, and what it may write."""

import os
from collections.abc import Sequence
from pathlib import Path

from mkscale.errors import InputError, with_options
from mkscale.files import overlaps

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def say(label: str, text: str) -> None:
    print(f"{label:<9} {with_options(text)}", flush=True)


def check_plot_name(plot: Path) -> None:
    if plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"`plot` must end in {' or '.join(_PLOT_SUFFIXES)}, unlike {plot}.")


def check_outputs(outputs: list[Path], inputs: Sequence[Path | None]) -> None:
    """Before the work, so that a mistake costs no time and no file."""
    read = list(filter(None, inputs))
    for index, output in enumerate(outputs):
        if output.is_dir():
            raise InputError(f"The output {output} is a folder. Name a file.")
        for other in [*read, *outputs[:index]]:
            if overlaps(output, other):
                raise InputError(f"The output {output} would overwrite {other}. Name another.")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"The output {output} cannot be written in {folder}. Name another.")
