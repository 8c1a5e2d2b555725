"""How a job's shell finds its Python, and this very copy of mkscale."""

import shlex
import sys
from pathlib import Path

from mkscale.files import replacing
from mkscale.snakemake_api.assets import PACKAGE
from mkscale.study.hashing import digest
from mkscale.study.layout import CACHE


def python_prefix(*, conda: bool = False, python: str | None = None) -> str:
    """Shell commands that set $PYTHON."""
    chosen = '"$CONDA_PREFIX/bin/python"' if conda else shlex.quote(python or sys.executable)
    return (
        f"set -euo pipefail; PYTHON={chosen}; export PYTHONSAFEPATH=1 "
        f"PYTHONPATH={shlex.quote(str(import_folder()))}${{PYTHONPATH:+:$PYTHONPATH}}; "
    )


def import_folder() -> Path:
    """A folder that holds this package alone: site-packages would shadow conda's libraries."""
    folder = (CACHE / "import" / digest(str(PACKAGE))).absolute()
    if not (folder / "mkscale").is_symlink():
        with replacing(folder / "mkscale") as link:  # `scp -r` leaves a stale copy in its place
            link.symlink_to(PACKAGE)
    return folder
