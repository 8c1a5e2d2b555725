"""The user's files behind an engine, so that an edit reruns its cells and no others."""

import os
import sys
from pathlib import Path

from mkscale.study.axes import split_factory
from mkscale.study.config import Engine
from mkscale.study.provenance import Settings, digest, hash_of, module_files, users_code
from mkscale.study.schema import ConfigError


def engine_settings(name: str, engine: Engine) -> Settings:
    """Return what shapes an engine's results besides its params: its Python and a user's files."""
    hashes = {}
    if (factory := split_factory(engine.factory)) and factory.is_file:
        hashes = users_code([_existing(f"engines.{name}.factory", Path(factory.place))])
    elif factory:  # A module that is not found here may still be in the engine's own environment.
        found = (
            [*module_files(factory.place, Path(place).absolute())] for place in ["", *sys.path]
        )
        hashes = users_code(next(filter(None, found), []))
    if file := conda_file(engine):
        _existing(f"engines.{name}.conda", Path(str(engine.conda)))
        hashes[file] = digest(hash_of(str(file)))
    files = {os.path.relpath(file): content for file, content in hashes.items()}
    return {"python": engine.python, "conda": engine.conda, "files": dict(sorted(files.items()))}


def conda_file(engine: Engine) -> Path | None:
    """Return the file of an engine's conda environment, unless it has none or names one."""
    is_file = engine.conda and engine.conda.endswith((".yaml", ".yml"))
    return Path(str(engine.conda)).absolute() if is_file else None


def _existing(key: str, path: Path) -> Path:
    if not path.is_file():
        raise ConfigError(f"{key} names {path}, which is not a file. Paths start in {Path.cwd()}.")
    return path.absolute()
