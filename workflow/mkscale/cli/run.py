"""`mkscale run`: Snakemake, on the packaged workflow."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from snakemake.cli import get_argument_parser
from snakemake.common.configfile import load_configfile
from snakemake_interface_common.exceptions import WorkflowError

from mkscale.cli.assets import WORKFLOW
from mkscale.errors import InputError


def run(arguments: list[str]) -> NoReturn:
    given, _ = get_argument_parser().parse_known_args(arguments)
    for path in given.configfile or []:
        check_readable(Path(path))
    ours = [f"--snakefile={WORKFLOW / 'Snakefile'}"]
    if not (given.cores or given.jobs or given.profile):
        ours.append("--cores=all")
    wants_detail = given.dryrun or given.printshellcmds or given.verbose or given.quiet is not None
    if not (wants_detail or given.logger):
        ours.append("--logger=mkscale")
    # Replacing this process lets signals reach Snakemake directly.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *ours, *arguments])


def check_readable(config: Path) -> None:
    """Snakemake reads a config before the workflow starts, and does not say where it is broken."""
    try:
        load_configfile(config)
    except UnicodeError:
        raise InputError(f"{config} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{config} cannot be read: {error.strerror}.") from None
    except WorkflowError as error:
        mark = getattr(error.__context__, "problem_mark", None)
        if mark is None:
            raise InputError(f"{config}: {error}") from None
        problem = getattr(error.__context__, "problem", "")
        raise InputError(
            f"{config}, line {mark.line + 1}: {problem}. Check the indentation and brackets."
        ) from None
