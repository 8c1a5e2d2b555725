"""The stamps that say what each output was made from, and their hashes of code and data.

Snakemake follows no import and looks inside no large input, so these hashes are a job's params.
"""

import ast
import hashlib
import json
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import read_json, replacing, write_json
from mkscale.study.layout import CACHE, Layout
from mkscale.study.records import differences, upgraded_settings

Settings: TypeAlias = dict[str, Any]
Code: TypeAlias = dict[str, str]  # a hash of each file

PACKAGE = Path(__file__).resolve().parents[1]
_SUFFIXES = (".py", ".html", ".css", ".js")


@dataclass(frozen=True)
class Stamp:
    """The settings, code and inputs that an output was made from."""

    settings: Settings
    code: Code
    inputs: dict[str, str]  # the fingerprint of each, by its path within the results
    fingerprint: str  # of the other three, as they were when the output was made

    def changes(self, settings: Settings, code: Code) -> list[str]:
        """Return a few words on each setting and file that is not as it was."""
        edited = [file for file in code if self.code.get(file, code[file]) != code[file]]
        # A file joins or leaves only because of an edit or a setting, which says more.
        files = edited or sorted(code.keys() ^ self.code.keys())
        other = differences(upgraded_settings(self.settings), upgraded_settings(settings))
        return [*other, *(f"{file} changed" for file in files)]


class Stamps:
    """The stamps of one results folder, which go wherever it is copied. Each is read only once."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._known: dict[Path, Stamp | None] = {}
        self._outdated: dict[Path, str | None] = {}

    def read(self, output: Path) -> Stamp | None:
        """Return an output's stamp, or None if that is missing or damaged."""
        if output not in self._known:
            self._known[output] = None
            with suppress(InputError, KeyError):
                content = read_json(self.layout.stamp(output), "stamp")
                self._known[output] = Stamp(*(content[name] for name in Stamp.__annotations__))
        return self._known[output]

    def new(self, settings: Settings, code: Code, inputs: Iterable[Path]) -> Stamp:
        """Return a stamp for an output of these inputs as they are. A user's files have none."""
        root = self.layout.root
        stamps = {path: self.read(path) for path in inputs if path.is_relative_to(root)}
        made = {path.relative_to(root).as_posix(): s.fingerprint for path, s in stamps.items() if s}
        return Stamp(settings, code, made, digest([settings, code, made]))

    def write(self, output: Path, stamp: Stamp) -> None:
        self._known[output] = stamp
        write_json(self.layout.stamp(output), "stamp", asdict(stamp))

    def remove(self, output: Path) -> None:
        self._known[output] = None
        self.layout.stamp(output).unlink(missing_ok=True)

    def remade_inputs(self, stamp: Stamp) -> list[str]:
        """Name the inputs that are no longer what the stamped output was made from."""
        paths = {self.layout.root / name: made for name, made in stamp.inputs.items()}
        now = {path: self.read(path) for path in paths}
        return [f"{p} was made again" for p, s in now.items() if s and s.fingerprint != paths[p]]

    def outdated(self, output: Path) -> str | None:
        """Say how the code or the data behind an output has changed, however far upstream."""
        if output not in self._outdated and (stamp := self.read(output)):
            found = [f"{file} changed" for file, had in stamp.code.items() if hash_of(file) != had]
            found += self.remade_inputs(stamp)
            upstream = [self.outdated(self.layout.root / name) for name in stamp.inputs]
            self._outdated[output] = next(filter(None, [*found, *upstream]), None)
        return self._outdated.get(output)


def digest(value: object) -> str:
    """Return a short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_hash(paths: Sequence[Path]) -> str:
    """Return a hash of files or folders, which are read again only if sizes or times change."""
    files = {
        f"{index}/{file.relative_to(path).as_posix()}": file
        for index, path in enumerate(paths)
        for file in _files(path)
    }
    stats = [
        (name, str(file.absolute()), (stat := file.stat()).st_size, stat.st_ctime_ns)
        for name, file in files.items()
    ]
    return _remembered(digest(stats), lambda: digest({n: _sha256(f) for n, f in files.items()}))


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _remembered(key: str, compute: Callable[[], str]) -> str:
    """Return a hash that every start of Snakemake needs, and compute it only the first time."""
    if not (note := CACHE / "hashes" / key).exists():
        with replacing(note) as partial:
            partial.write_text(compute())
    return note.read_text()


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _files(child)
    elif path.name != ".DS_Store":
        yield path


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


def users_code(files: Sequence[Path]) -> dict[Path, str]:
    """Return a hash of each of a user's modules, and of all that they import from beside them.

    Installed packages are left out, since they count as versions do.
    """
    installed = Path(sysconfig.get_path("purelib"))
    waiting = [file for file in files if not file.is_relative_to(installed)]
    hashes: dict[Path, str] = {}
    while waiting:
        if (file := waiting.pop()) in hashes:
            continue
        packages = [folder for folder in file.parents if (folder / "__init__.py").is_file()]
        folders = {Path.cwd(), files[0].parent, file.parent, *(p.parent for p in packages)}
        try:
            hashes[file] = digest(hash_of(str(file)))
        except InputError:  # The engine's own Python may know syntax that this one does not.
            hashes[file] = digest(file.read_bytes().hex())
            continue
        for module in imports_of(str(file)):
            waiting += [path for folder in folders for path in module_files(module, folder)]
    return hashes


def module_files(module: str, folder: Path) -> Iterator[Path]:
    """Yield the files that importing a module from `folder` would run."""
    for part in filter(None, module.split(".")):
        folder = folder / part
        yield from filter(Path.is_file, [folder / "__init__.py", folder.with_suffix(".py")])


@cache
def hash_of(file: str) -> str:
    """Return a file's hash, which in Python ignores comments, docstrings and formatting.

    A path starts in the package, unless it is absolute.
    """
    if not (path := PACKAGE / file).is_file():
        return ""
    if path.suffix != ".py":
        return digest(path.read_text("utf-8"))[:8]
    return _remembered(_sha256(path), lambda: digest(_meaning(_tree(file)))[:8])


@cache
def imports_of(file: str) -> list[str]:
    """Return every name that a file imports and that may be a module."""
    names = []
    for node in ast.walk(_tree(file)):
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


def _meaning(node: object) -> object:
    # Unlike `ast.dump`, this leaves out empty fields, which differ between Python versions.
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
