"""Errors whose message is all that a user needs, so commands print them without a traceback."""

import errno
import re
import tempfile
from numbers import Integral
from pathlib import Path
from typing import Any


class MkscaleError(Exception):
    """A fault that the user can put right."""


class InputError(MkscaleError, ValueError):
    """A wrong setting, array or file."""


class ConvergenceError(MkscaleError, RuntimeError):
    """A solver's failure to reach its tolerance."""


def unreadable(path: Path, error: OSError) -> InputError:
    """Return the error for a user's file that the system would not open."""
    return InputError(f"{path} cannot be read: {error.strerror}. Check the path.")


def describe_os_error(error: OSError) -> str | None:
    """Return the place and the cause of an error, or None if it concerns no file."""
    if error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    # Results and outputs are named as they are written, which leaves the temporary files.
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{tempfile.gettempdir()}: {error.strerror}. Free some, or set TMPDIR."
    return None


def with_options(text: str) -> str:
    """Turn the `arguments` that the library's messages name into a command's --options."""

    def replaced(found: re.Match[str]) -> str:
        return f"--{found[1].replace('_', '-')}" if found[1] else found[0]

    # What stands in quotes is a user's own text, such as the name of a column.
    return re.sub(r"(?<!\w)'[^'\n]*'(?!\w)|`([a-z][a-z_]+)`", replaced, text)


def is_whole(value: object, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def require_whole(name: str, value: Any, minimum: int) -> int:
    if not is_whole(value, minimum):
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
