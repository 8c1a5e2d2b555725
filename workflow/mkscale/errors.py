"""Errors whose message is all that a user needs, so commands print them without a traceback."""

from numbers import Integral


class MkscaleError(Exception):
    """Something that the user can put right."""


class InputError(MkscaleError, ValueError):
    """A setting, array or file is wrong."""


class ConvergenceError(MkscaleError, RuntimeError):
    """A solver stopped short of its tolerance."""


def require_whole(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
