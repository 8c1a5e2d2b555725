"""`mkscale run`: Snakemake, on the packaged workflow."""

import os
import sys
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

import yaml
from platformdirs import user_cache_path
from snakemake.cli import get_argument_parser, main
from snakemake.exceptions import CliException

from mkscale.errors import InputError
from mkscale.snakemake_api import WORKFLOW, profile_folder
from mkscale.study.schema import check_config_file

DESCRIPTION = "Run a study in the current folder, or what is left of it."
EXAMPLES = """\
The study is config/config.yaml, or the built-in quick study if there is no such file.
All cores are used unless --cores says otherwise. Every argument goes to Snakemake:

  mkscale run -n                        list what would run
  mkscale run --configfile mine.yaml    run another study
  mkscale run --cores 4                 use four cores, and skip cells that need more
  mkscale run results/cells/CELL/record.json
                                        run one cell; a figure works likewise
  mkscale run --profile profiles/slurm  send each job to the queue; or pbs, or sge.
                                        Add -n to see every request first
  mkscale run --config model.degree=2   change one key of the config
  mkscale run --touch                   keep the results after a harmless edit
  mkscale run -p                        show Snakemake's own log and each command
  mkscale run --sdm conda               run each job in its conda environment
"""
_TARGETS = ("all", "record.json", "*.html", "*.csv", "*.png", "*.svg", "*.pdf")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "mkscale run [SNAKEMAKE ARGUMENTS]"


def run(arguments: list[str]) -> None:
    """Start Snakemake with these arguments, on all cores and with our progress line."""
    arguments = _with_one_config(_with_profiles_found(arguments))
    try:
        given, unknown = get_argument_parser().parse_known_args(arguments)
    except CliException as error:
        raise InputError(str(error)) from None
    if flags := [word for word in unknown if word.startswith("-")]:
        raise InputError(
            f"Snakemake has no option {flags[0]}; snakemake --help lists them. "
            "A setting of the study goes in its config, or after --config as KEY=VALUE."
        )
    for number, path in enumerate(map(Path, given.configfile or [])):
        if number and any(map(path.match, _TARGETS)):
            raise InputError(f"--configfile would read {path} too. Put targets before it.")
        check_config_file(path)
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
    """Gather every --config into one, since Snakemake would keep only the last."""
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
    """Write `model.degree=2` as Snakemake takes it, `model={degree: 2}`, and keep any quotes."""
    path, equals, text = entry.partition("=")
    top, *keys = path.split(".")
    if not (equals and top.isidentifier() and len(top) > 1):
        raise InputError(
            f"--config takes KEY=VALUE, such as model.degree=2, not {entry!r}. "
            "Put targets before it, and give a list whole."
        )
    if not keys:
        return entry
    node = yaml.representer.SafeRepresenter().represent_data(text or None)
    with suppress(yaml.YAMLError):
        node = yaml.compose(text) or node
    for key in reversed(keys):
        name = yaml.ScalarNode("tag:yaml.org,2002:str", key)
        node = yaml.MappingNode("tag:yaml.org,2002:map", [(name, node)], flow_style=True)
    return f"{top}={yaml.serialize(node, width=sys.maxsize).strip()}"


def _require_cache() -> None:
    """Give Snakemake a cache that it can write, or it would end with a traceback."""
    cache = user_cache_path("snakemake")
    nearest = next(path for path in (cache, *cache.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["XDG_CACHE_HOME"] = str(Path(".snakemake/cache").absolute())
        print(
            f"Warning: {cache} cannot be written, so .snakemake/cache is used. "
            "Set XDG_CACHE_HOME to choose another folder.",
            file=sys.stderr,
        )
