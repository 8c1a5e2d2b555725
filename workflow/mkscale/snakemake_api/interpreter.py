"""How a job's shell finds its Python, and this very copy of mkscale."""

import shlex
from functools import cache
from pathlib import Path

import filelock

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
    """Return a folder of links to mkscale and its locks, which a job's own Python may lack.

    All of site-packages would shadow that Python's libraries.
    """
    packages = [PACKAGE, Path(filelock.__file__).parent]
    folder = (CACHE / "import" / digest(str(packages))).absolute()
    for package in packages:
        if not (folder / package.name).is_symlink():  # `scp -r` leaves a stale copy in its place.
            with replacing(folder / package.name) as link:
                link.symlink_to(package)
    return folder
