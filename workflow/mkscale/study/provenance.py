"""What each output was made from: hashes of code and of data, and the stamps that hold them."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import read_json, replacing, write_json
from mkscale.study.layout import CACHE, Layout

# Content hashes, since Snakemake does not look inside a large input.


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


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


# The code that a job uses, as a hash for each file. Snakemake does not follow imports.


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


# Stamps say what each output was made from. They lie with the results, and so go where they go.


Settings: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Stamp:
    settings: Settings
    code: Code
    inputs: dict[str, str]  # the fingerprint of each, by its path within the results
    fingerprint: str  # of the other three, as they were when the output was made

    def changed_settings(self, settings: Settings) -> list[str]:
        return list(differences(self.settings, settings))

    def changed_code(self, code: Code) -> list[str]:
        edited = [file for file in code if self.code.get(file, code[file]) != code[file]]
        # A file joins or leaves only because of an edit or a setting, which says more.
        return [f"{file} changed" for file in edited or sorted(code.keys() ^ self.code.keys())]


class Stamps:
    """The stamps of one results folder. Each is read only once."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._known: dict[Path, Stamp | None] = {}
        self._outdated: dict[Path, str | None] = {}

    def read(self, output: Path) -> Stamp | None:
        if output not in self._known:
            try:
                content = read_json(self.layout.stamp(output), "stamp")
                self._known[output] = Stamp(*(content[name] for name in Stamp.__annotations__))
            except (InputError, KeyError):  # the output is then made again
                self._known[output] = None
        return self._known[output]

    def new(self, settings: Settings, code: Code, inputs: Iterable[Path]) -> Stamp:
        """For an output of these inputs as they are now. A user's own files have no stamps."""
        root = self.layout.root
        stamps = {path: self.read(path) for path in inputs if path.is_relative_to(root)}
        made = {path.relative_to(root).as_posix(): s.fingerprint for path, s in stamps.items() if s}
        return Stamp(settings, code, made, digest([settings, code, made]))

    def assume(self, output: Path, stamp: Stamp) -> None:
        self._known[output] = stamp

    def write(self, output: Path, stamp: Stamp) -> None:
        self.assume(output, stamp)
        write_json(self.layout.stamp(output), "stamp", asdict(stamp))
        self.layout.old_stamp(output).unlink(missing_ok=True)

    def remove(self, output: Path) -> None:
        self._known[output] = None
        for path in (self.layout.stamp(output), self.layout.old_stamp(output)):
            path.unlink(missing_ok=True)

    def remade_inputs(self, stamp: Stamp) -> list[str]:
        """Says which are no longer what the stamped output was made from."""
        paths = {self.layout.root / name: made for name, made in stamp.inputs.items()}
        now = {path: self.read(path) for path in paths}
        return [f"{p} was made again" for p, s in now.items() if s and s.fingerprint != paths[p]]

    def outdated(self, output: Path) -> str | None:
        """How the code or the data behind an output has changed, however far upstream."""
        if output not in self._outdated and (stamp := self.read(output)):
            found = stamp.changed_code({file: hash_of(file) for file in stamp.code})
            found += self.remade_inputs(stamp)
            upstream = [self.outdated(self.layout.root / name) for name in stamp.inputs]
            self._outdated[output] = next(filter(None, [*found, *upstream]), None)
        return self._outdated.get(output)


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """Each setting that differs, in words."""
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif (old := json.dumps(before)) != (new := json.dumps(now)):
        is_hash = re.fullmatch(r'"[0-9a-f]{16}"', new)
        shown = "" if is_hash or len(old + new) > 80 else f" from {old} to {new}"
        yield f"{key} changed{shown}"
