"""What Snakemake was asked to do. It tells a Snakefile too little of that, or too late."""

import io
import os
import sys
from argparse import Namespace
from contextlib import chdir, redirect_stderr, suppress
from pathlib import Path

from snakemake.cli import parse_args
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from mkscale.config.site import Site, read_site
from mkscale.errors import InputError
from snakemake_executor_plugin_mkscale import STARTED_IN

_PROFILES = "profiles/slurm, profiles/pbs or profiles/sge"


def given_arguments() -> Namespace | None:
    """With those of the profiles. None if this process is not Snakemake's command."""
    with redirect_stderr(io.StringIO()), suppress(SystemExit), chdir(STARTED_IN):
        return Namespace(**vars(parse_args(sys.argv[1:])[1]))
    return None


def core_limit(cores: int | None, given: Namespace | None) -> int | None:
    # Snakemake gives a bare dry run or lint one core, but they should preview `--cores all`.
    return None if given and not (given.cores or given.jobs) else cores


def site_of(given: Namespace | None) -> Site | None:
    if given is None or given.executor is None:
        return None
    if given.executor != "mkscale":
        if ExecutorPluginRegistry().get_plugin(given.executor).common_settings.local_exec:
            return None
        raise InputError(
            f"The executor {given.executor} would time every cell as if it ran on this machine. "
            f"Use --profile with {_PROFILES}."
        )
    if given.immediate_submit or given.groups:
        raise InputError("Jobs cannot be grouped or sent at once. Drop that option.")
    if not vars(given).get("mkscale_site"):
        raise InputError(f"The executor mkscale needs a site. Use --profile with {_PROFILES}.")
    return read_site(Path(os.path.relpath(STARTED_IN / given.mkscale_site)))
