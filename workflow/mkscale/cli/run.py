"""`mkscale run`: Snakemake, on the packaged workflow."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from snakemake.cli import get_argument_parser

from mkscale.cli.assets import WORKFLOW
from mkscale.cli.config_file import check_config_file


def run(arguments: list[str]) -> NoReturn:
    given, _ = get_argument_parser().parse_known_args(arguments)
    for path in given.configfile or []:
        check_config_file(Path(path))
    ours = [f"--snakefile={WORKFLOW / 'Snakefile'}"]
    if not (given.cores or given.jobs or given.profile):
        ours.append("--cores=all")
    wants_detail = given.dryrun or given.printshellcmds or given.verbose or given.quiet is not None
    if not (wants_detail or given.logger):
        ours.append("--logger=mkscale")
    # Replacing this process lets signals reach Snakemake directly.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *ours, *arguments])
