"""`mkscale run`: Snakemake, on the packaged workflow."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from snakemake.cli import get_argument_parser

from mkscale.config.yaml_file import read_yaml_tree
from mkscale.snakemake_api.assets import WORKFLOW, profile_folder


def run(arguments: list[str]) -> NoReturn:
    arguments = _with_profiles_found(arguments)
    given, _ = get_argument_parser().parse_known_args(arguments)
    for path in given.configfile or []:
        read_yaml_tree(Path(path))
    ours = [f"--snakefile={WORKFLOW / 'Snakefile'}"]
    if not (given.cores or given.jobs or given.profile):
        ours.append("--cores=all")
    wants_detail = given.dryrun or given.printshellcmds or given.verbose or given.quiet is not None
    if not (wants_detail or given.logger):
        ours.append("--logger=mkscale")
    # Replacing this process lets signals reach Snakemake directly.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *ours, *arguments])


def _with_profiles_found(arguments: list[str]) -> list[str]:
    found: list[str] = []
    for argument in arguments:
        flag, equals, name = argument.partition("=")
        if found[-1:] == ["--profile"]:
            argument = str(profile_folder(argument))
        elif flag == "--profile" and equals:
            argument = f"--profile={profile_folder(name)}"
        found.append(argument)
    return found
