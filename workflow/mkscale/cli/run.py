"""`mkscale run`: Snakemake, on the packaged workflow."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_cache_path
from snakemake.cli import get_argument_parser, main

from mkscale.config.yaml_file import check_config_file
from mkscale.errors import InputError
from mkscale.snakemake_api.assets import WORKFLOW, profile_folder


def run(arguments: list[str]) -> None:
    arguments = _with_one_config(_with_profiles_found(arguments))
    given, _ = get_argument_parser().parse_known_args(arguments)
    for path in given.configfile or []:
        check_config_file(Path(path))
    _require_cache()
    ours = [f"--snakefile={WORKFLOW / 'Snakefile'}"]
    if not (given.cores or given.jobs or given.profile):
        ours.append("--cores=all")
    wants_detail = given.dryrun or given.printshellcmds or given.verbose or given.quiet is not None
    if not (wants_detail or given.logger):
        ours.append("--logger=mkscale")
    sys.argv = ["snakemake", *ours, *arguments]  # where the Snakefile reads them again
    main()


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


def _with_one_config(arguments: list[str]) -> list[str]:
    """Snakemake would keep only the last --config."""
    others, entries, in_config = [], [], False
    for argument in arguments:
        flag, _, entry = argument.partition("=")
        if argument.startswith("-"):
            in_config = flag in ("--config", "-C")
            entries += [entry] if in_config and entry else []
        elif in_config:
            entries.append(argument)
        if not in_config:
            others.append(argument)
    if not entries:
        return arguments
    end = others.index("--") if "--" in others else len(others)
    return [*others[:end], "--config", *map(_nested, entries), *others[end:]]


def _nested(entry: str) -> str:
    """`model.degree=2` in the form that Snakemake takes, which is `model={"degree": "2"}`."""
    path, equals, text = entry.partition("=")
    top, *keys = path.split(".")
    if not (equals and top.isidentifier() and len(top) > 1):
        raise InputError(
            f"--config takes KEY=VALUE, such as model.degree=2, not {entry!r}. "
            "Put targets before it, and give a list whole."
        )
    if not keys:
        return entry
    try:
        value: Any = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        value = text
    for key in reversed(keys):
        value = {key: value}
    return f"{top}={json.dumps(value)}"


def _require_cache() -> None:
    """Snakemake keeps one in the home folder, and ends with a traceback if it cannot."""
    cache = user_cache_path("snakemake")
    nearest = next(path for path in (cache, *cache.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["XDG_CACHE_HOME"] = str(Path(".snakemake/cache").absolute())
        print(
            f"Warning: {cache} cannot be written, so .snakemake/cache is used. "
            "Set XDG_CACHE_HOME to choose another folder.",
            file=sys.stderr,
        )
