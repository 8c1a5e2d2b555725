"""Content hashes. Snakemake sees neither imported code nor what is inside a large input."""

import ast
import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from mkscale.files import replacing
from mkscale.study.layout import CACHE

_PACKAGE = Path(__file__).parents[1]
# They shape no result, and everything imports them.
_PLUMBING = {
    "mkscale",
    "mkscale.errors",
    "mkscale.files",
    "mkscale.compute.stopwatch",
    "mkscale.progress",
    "mkscale.jobs.runner",
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@cache
def code_hash(*modules: str) -> str:
    """A hash of these modules and all that they import from mkscale, however indirectly."""
    return digest({module: _source(module) for module in imported_modules(*modules)})


def asset_hash(folder: str) -> str:
    """Of the templates and scripts in a folder of the package."""
    files = sorted(file for kind in ("*.html", "*.js") for file in (_PACKAGE / folder).glob(kind))
    return digest([file.read_text(encoding="utf-8") for file in files])


def imported_modules(*modules: str) -> set[str]:
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found and module not in _PLUMBING and _source(module) is not None:
            found.add(module)
            waiting += [module.rpartition(".")[0], *_imports(module)]
    return found


@cache
def _source(module: str) -> str | None:
    package, *parts = module.split(".")
    base = _PACKAGE.joinpath(*parts)
    files = [base / "__init__.py", base.with_suffix(".py")] if package == "mkscale" else []
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), None)


@cache
def _imports(module: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(_source(module) or "", module)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # ruff rules out relative imports
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


def content_hash(paths: Sequence[Path]) -> str:
    """A hash of files or folders, which are read again only when sizes or times have changed."""
    files = {
        f"{index}/{file.relative_to(path).as_posix()}": file
        for index, path in enumerate(paths)
        for file in _files(path)
    }
    stats = [
        (name, str(file.absolute()), (stat := file.stat()).st_size, stat.st_ctime_ns)
        for name, file in files.items()
    ]
    note = CACHE / "hashes" / digest(stats)
    if not note.exists():
        hashes = {}
        for name, file in files.items():
            with file.open("rb") as content:
                hashes[name] = hashlib.file_digest(content, "sha256").hexdigest()
        with replacing(note) as partial:
            partial.write_text(digest(hashes))
    return note.read_text()


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _files(child)
    elif path.name != ".DS_Store":
        yield path
