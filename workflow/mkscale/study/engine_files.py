"""The user's files behind an engine, so that an edit reruns its cells and no others."""

import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mkscale.errors import InputError
from mkscale.study.axes import FactoryName, split_factory
from mkscale.study.config import Engine
from mkscale.study.provenance import digest, hash_of, imports_of
from mkscale.study.schema import ConfigError


def engine_settings(name: str, engine: Engine) -> dict[str, Any]:
    """What shapes the results of an engine of the config, besides its params."""
    files = []
    if factory := split_factory(engine.factory):
        files += _imported(_factory_files(f"engines.{name}.factory", factory))
    if conda_file(engine):
        files.append(_existing(f"engines.{name}.conda", Path(str(engine.conda))))
    hashes = {os.path.relpath(file): _hash(file) for file in files}
    return {"python": engine.python, "conda": engine.conda, "files": dict(sorted(hashes.items()))}


def conda_file(engine: Engine) -> Path | None:
    """None too where `conda` names an environment that exists already."""
    is_file = engine.conda and engine.conda.endswith((".yaml", ".yml"))
    return Path(str(engine.conda)).absolute() if is_file else None


def _factory_files(key: str, factory: FactoryName) -> list[Path]:
    """A module that is not found here may still be in the engine's own environment."""
    if factory.is_file:
        return [_existing(key, Path(factory.place))]
    for folder in [Path.cwd(), *map(Path, sys.path)]:
        if files := list(_module_files(factory.place, folder.absolute())):
            return files
    return []


def _existing(key: str, path: Path) -> Path:
    if not path.is_file():
        raise ConfigError(f"{key} names {path}, which is not a file. Paths start in {Path.cwd()}.")
    return path.absolute()


def _imported(files: Sequence[Path]) -> list[Path]:
    """With all that they import from beside them. Installed packages count as versions do."""
    installed = Path(sysconfig.get_path("purelib"))
    waiting = [file for file in files if not file.is_relative_to(installed)]
    found: list[Path] = []
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        found.append(file)
        packages = [folder for folder in file.parents if (folder / "__init__.py").is_file()]
        folders = {Path.cwd(), files[0].parent, file.parent, *(p.parent for p in packages)}
        with suppress(InputError):  # The engine's check reports a file that cannot be read.
            for module in imports_of(str(file)):
                waiting += [path for folder in folders for path in _module_files(module, folder)]
    return found


def _module_files(module: str, folder: Path) -> Iterator[Path]:
    """Those that importing it from `folder` would run."""
    for part in filter(None, module.split(".")):
        folder = folder / part
        yield from filter(Path.is_file, [folder / "__init__.py", folder.with_suffix(".py")])


def _hash(file: Path) -> str:
    """The engine's Python may know syntax that this one does not."""
    try:
        return digest(hash_of(str(file)))
    except InputError:
        return digest(file.read_bytes().hex())
