"""The code that a job uses, as a hash for each file. Snakemake does not follow imports."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TypeAlias

from mkscale.errors import InputError
from mkscale.study.hashing import digest

Code: TypeAlias = dict[str, str]

PACKAGE = Path(__file__).resolve().parents[1]
_SUFFIXES = (".py", ".html", ".css", ".js")


@cache
def code_of(*places: str) -> Code:
    """Return a hash of each file in these folders and files of the package."""
    files = set()
    for place in places:
        if not (path := PACKAGE / place).exists():
            raise InputError(f"{path} is gone. Restore it, or take it out of study/recipes.py.")
        files |= set(path.rglob("[!.]*")) if path.is_dir() else {path}
    names = (file.relative_to(PACKAGE).as_posix() for file in files if file.suffix in _SUFFIXES)
    return {name: hash_of(name) for name in sorted(names)}


@cache
def hash_of(file: str) -> str:
    """Comments, docstrings and formatting leave the hash of a Python file as it is.

    A path starts in the package, unless it is absolute.
    """
    if not (PACKAGE / file).is_file():
        return ""
    is_python = file.endswith(".py")
    return digest(_meaning(_tree(file)) if is_python else (PACKAGE / file).read_text("utf-8"))[:8]


@cache
def imports_of(file: str) -> list[str]:
    names = []
    for node in _statements(_tree(file)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # A relative import loses its dots.
            module = node.module or ""
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names


@cache
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse((PACKAGE / file).read_bytes())
    except SyntaxError as error:
        raise InputError(f"{PACKAGE / file}, line {error.lineno}: {error.msg}.") from None


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Unlike `ast.walk`, this enters no expression, and most of a tree is expressions."""
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for child in getattr(node, block, ()):
            yield child
            yield from _statements(child)


def _meaning(node: object) -> object:
    """Unlike `ast.dump`, this leaves out empty fields, which differ between Python versions."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {}
        for name in node._fields:
            if (value := getattr(node, name, None)) and (meaning := _meaning(value)):
                fields[name] = meaning
        return [type(node).__name__, fields]
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_docstring(item)]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
