"""How a job's shell finds its Python, and this very copy of mkscale."""

import shlex
from functools import cache
from pathlib import Path

from mkscale.files import replacing
from mkscale.study.code import PACKAGE
from mkscale.study.hashing import digest
from mkscale.study.layout import CACHE, Layout
from mkscale.study.spec import RESULTS_VARIABLE

# A site's setup may activate another environment, so Snakemake's own is noted before it.
CONDA_VARIABLE = "MKSCALE_CONDA"


def python_command(python: str | None, layout: Layout) -> str:
    """The start of a job's command. With no `python`, the rule's conda environment gives it."""
    conda = f'"${{{CONDA_VARIABLE}:-$CONDA_PREFIX}}/bin/python"'
    return (
        f"{RESULTS_VARIABLE}={shlex.quote(str(layout.root))} PYTHONSAFEPATH=1 "
        f"PYTHONPATH={shlex.quote(str(_import_folder()))}${{PYTHONPATH:+:$PYTHONPATH}} "
        f"{shlex.quote(python) if python else conda}"
    )


@cache
def _import_folder() -> Path:
    """A folder that holds this package alone: site-packages would shadow conda's libraries."""
    folder = (CACHE / "import" / digest(str(PACKAGE))).absolute()
    if not (folder / "mkscale").is_symlink():
        with replacing(folder / "mkscale") as link:  # `scp -r` leaves a stale copy in its place
            link.symlink_to(PACKAGE)
    return folder
