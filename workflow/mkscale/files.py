"""Writing that leaves nothing half done, and versioned JSON."""

import errno
import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mkscale.errors import InputError

FORMAT_VERSIONS = dict.fromkeys(
    ["labels", "record", "reference", "run", "study", "targets", "trace"], 1
)
FORMAT_VERSIONS["structures"] = 2  # it adds packed copies, and still reads version 1
FORMAT_VERSIONS["model"] = 2  # it adds features, regressors and intervals, and reads version 1
FORMAT_VERSIONS["stamp"] = 2  # version 1 was a bare fingerprint, which study/upgrade.py reads


@contextmanager
def naming(place: Path | str) -> Iterator[None]:
    """Name `place` in an OSError that names no file, as a full disk's does, or only a partial."""
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, int | None) or ".partial-" in str(error.filename):
            error.strerror = error.strerror or str(error)
            error.filename = str(place)
            del error.filename2
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename the file or folder made there to `path` on success."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(path)
        folder, lock = _scratch(path, os.urandom(4).hex())
        # The lock ends with this process, however that ends, and other nodes can see it.
        with lock.open("x") as held:
            try:
                with suppress(OSError):  # Some file systems have no locks.
                    fcntl.flock(held, fcntl.LOCK_EX)
                folder.mkdir()
                yield folder / path.name
                _move(folder / path.name, path)
            finally:
                with suppress(OSError):  # The next save tries again.
                    _remove(folder)
                    _remove(lock)


def _scratch(path: Path, token: str) -> list[Path]:
    return [path.with_name(f".partial-{token}.{part}-{path.name}") for part in ("new", "lock")]


def _move(partial: Path, path: Path) -> None:
    """A folder cannot overwrite, so what is in its way is moved aside, as often as it appears."""
    in_the_way = errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EISDIR
    while True:
        try:
            partial.replace(path)
            return
        except OSError as error:
            if error.errno not in in_the_way or not partial.is_dir():
                raise
        with suppress(FileNotFoundError):
            path.rename(partial.with_name(os.urandom(4).hex()))


def _clear_abandoned(path: Path) -> None:
    """Remove what killed saves to `path` left. Whatever may still be in use stays."""
    pattern = re.compile(rf"\.partial-(?:(\w+)\.lock|(\d{{1,7}}))-{re.escape(path.name)}")
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []  # noqa: PTH208
    for found in filter(None, map(pattern.fullmatch, names)):
        token, pid = found.groups()
        with suppress(OSError):
            if token:
                folder, lock = _scratch(path, token)
                with lock.open("r+") as held:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)
                    _remove(lock)
            else:  # Version 0.1 took no lock, and named a partial after its process.
                try:
                    os.kill(int(pid), 0)
                except ProcessLookupError:
                    _remove(path.with_name(found[0]))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def overlaps(one: Path, other: Path) -> bool:
    """Whether the two paths are the same, or one lies inside the other."""
    one, other = one.resolve(), other.resolve()
    return one.is_relative_to(other) or other.is_relative_to(one)


def format_header(kind: str) -> dict[str, Any]:
    return {"format": f"mkscale-{kind}", "format_version": FORMAT_VERSIONS[kind]}


def check_format(
    content: object, kind: str, path: Path, remedy: str = "Delete it and run again."
) -> None:
    if not isinstance(content, Mapping) or content.get("format") != f"mkscale-{kind}":
        raise InputError(f"{path} is not an mkscale {kind} file. {remedy}")
    if content.get("format_version") not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise InputError(
            f"{path} has format version {content.get('format_version')}, but this mkscale reads "
            f"version {FORMAT_VERSIONS[kind]}. Upgrade mkscale."
        )


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    text = json.dumps({**format_header(kind), **content}, indent=2, allow_nan=False)
    with replacing(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Run the study to make it.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run again.") from None
    check_format(content, kind, path)
    return content
