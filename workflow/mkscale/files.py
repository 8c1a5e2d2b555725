"""Locks, atomic writing, versioned JSON, and the last lines of a log."""

import errno
import json
import math
import os
import shutil
import socket
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mkscale.errors import InputError

if TYPE_CHECKING:
    from filelock import SoftFileLease


# The version in which each kind of file is written. Every earlier one is still read.
FORMAT_VERSIONS = {
    **dict.fromkeys(["record", "reference", "run", "study", "targets", "trace"], 1),
    **dict.fromkeys(["stamp", "structures"], 2),
    **dict.fromkeys(["labels", "model"], 3),
}

_LEASE_SECONDS, _HEARTBEAT_SECONDS = 30, 1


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


def lock_at(path: Path) -> "SoftFileLease":
    """Return a lock that every node sees: a file that its holder keeps touching.

    The kernel's locks hold only within a node on GPFS and on some Lustre mounts. This one is free
    as soon as its holder has died on this host, or after half a minute without a touch.
    """
    from filelock import SoftFileLease  # Most workers never lock, and it is slow to import.

    return SoftFileLease(
        path,
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        thread_local=False,
    )


@contextmanager
def unless_in_use(path: Path) -> Iterator[bool]:
    """Take the lock at `path` and yield True, or yield False once its holder shows life."""
    touches, patience = set(), time.monotonic() + 3 * _HEARTBEAT_SECONDS

    def is_touched() -> bool:
        nonlocal patience
        if time.monotonic() > patience:
            print(f"Waiting up to {_LEASE_SECONDS} s for the holder of {path}.", file=sys.stderr)
            patience = math.inf
        # Opening it makes NFS ask the server for the time.
        with suppress(FileNotFoundError), path.open("rb") as file:
            touches.add(os.fstat(file.fileno()).st_mtime_ns)
        return len(touches) > 1

    lock = lock_at(path)
    with suppress(TimeoutError), naming(path):
        lock.acquire(cancel_check=is_touched)
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename the file or folder made there to `path` on success."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".partial-{_host()}-"
        _clear_abandoned(path.parent, prefix)
        scratch = path.with_name(f"{prefix}{os.getpid()}-{os.urandom(4).hex()}")
        try:
            scratch.mkdir()
            yield scratch / path.name
            _move(scratch / path.name, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _host() -> str:
    """Return a short name for where process ids mean the same: this host, or its container."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"


def _move(partial: Path, path: Path) -> None:
    """Rename `partial` to `path`. A folder replaces nothing, so what is there is moved aside."""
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


def _clear_abandoned(folder: Path, prefix: str) -> None:
    """Remove what killed saves on this host left. Another host's scratch may still be in use."""
    for scratch in folder.glob(f"{prefix}*"):
        with suppress(PermissionError, ValueError):
            try:
                os.kill(int(scratch.name.split("-")[2]), 0)
            except ProcessLookupError:
                shutil.rmtree(scratch, ignore_errors=True)


def overlaps(one: Path, other: Path) -> bool:
    """Return whether two paths are the same, or one lies inside the other."""
    one, other = one.resolve(), other.resolve()
    return one.is_relative_to(other) or other.is_relative_to(one)


def printable(name: str) -> str:
    """Return a file's name as text, with bytes that are no UTF-8 spelled out."""
    return name.encode(errors="backslashreplace").decode()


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


_TAIL_BYTES = 2**18  # after a scheduler's last words, Snakemake prints whole commands
# They enclose the traceback of a user's factory.
TRACEBACK_START, TRACEBACK_END = "--- The engine's code failed:", "---"


def tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def last_error(log: Path) -> str | None:
    errors = [line for line in tail(log).splitlines() if line.startswith("Error: ")]
    return errors[-1].removeprefix("Error: ") if errors else None


def last_traceback(log: Path) -> str | None:
    _, found, rest = tail(log).rpartition(f"{TRACEBACK_START}\n")
    return rest.partition(f"\n{TRACEBACK_END}\n")[0] if found else None
