"""What a command prints, and what it may write."""

import os
from collections.abc import Sequence
from pathlib import Path

from mkscale.errors import InputError, with_options
from mkscale.files import overlaps
from mkscale.io.outputs import FIGURE, Kind

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def say(label: str, text: str) -> None:
    print(f"{label:<9} {with_options(text)}", flush=True)


def check_outputs(
    outputs: Sequence[tuple[Path | None, Kind]], inputs: Sequence[Path | None], *, force: bool
) -> None:
    """Refuse a bad output before the work starts, so that a mistake costs no time and no file."""
    taken = list(filter(None, inputs))
    for output, kind in outputs:
        if not output:
            continue
        if kind is FIGURE and output.suffix.lower() not in _PLOT_SUFFIXES:
            raise InputError(f"`plot` must end in {' or '.join(_PLOT_SUFFIXES)}, unlike {output}.")
        if output.exists() and not output.is_file():
            raise InputError(f"The output {output} is a folder or a device. Name a file.")
        for other in taken:
            if overlaps(output, other):
                raise InputError(f"The output {output} would overwrite {other}. Name another.")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"The output {output} cannot be written in {folder}. Name another.")
        if not force:
            kind.require_replaceable(output)
        taken.append(output)
