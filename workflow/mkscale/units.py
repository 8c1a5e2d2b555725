"""Sizes and durations as people write them."""

import math
import re

import humanfriendly

_SIZES = {"TB": 10**12, "GiB": 2**30, "GB": 10**9, "MiB": 2**20, "MB": 10**6, "kB": 1000, "B": 1}
_NUMBER = re.compile(r"^(\d*\.?\d+[eE][-+]?\d+|\.\d+)")


def size_in_bytes(value: object, *, binary: bool = False) -> int:
    # Dask's users write 2e9 and .5GB, but humanfriendly knows only plain decimals.
    text = _NUMBER.sub(lambda found: f"{float(found[0]):f}", str(value).strip())
    try:
        size = int(humanfriendly.parse_size(text, binary))
    except humanfriendly.InvalidSize:
        size = 0
    if size < 10**6:
        raise ValueError(f"must be a size of at least 1MB, such as 2GB, not {value!r}")
    return size


def canonical_size(value: object) -> str:
    """Return the one spelling of a size, so that 1GB and 1000 MB name the same cell."""
    size = size_in_bytes(value)
    spellings = [f"{size // unit}{name}" for name, unit in _SIZES.items() if size % unit == 0]
    return min(spellings, key=len)


def scheduler_megabytes(value: object) -> int:
    """Return a size in a scheduler's megabytes, of which 1GB has 1024."""
    return math.ceil(size_in_bytes(value, binary=True) / 2**20)


def share(value: object) -> float:
    text = str(value).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"must be a share such as 0.05 or 5%, not {value!r}") from None


def duration_in_seconds(value: object) -> float:
    try:
        seconds = float(humanfriendly.parse_timespan(str(value)))
    except humanfriendly.InvalidTimespan:
        seconds = 0
    if seconds <= 0:
        raise ValueError(f"must be a duration such as 30s, 10m or 2h, not {value!r}")
    return seconds


def walltime_in_minutes(value: object) -> int:
    """Read a walltime. A bare number or 30:00 is refused, since schedulers differ on it."""
    text = str(value).strip()
    if parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        text = f"{((days * 24 + hours) * 60 + minutes) * 60 + seconds}s"
    try:
        return math.ceil(duration_in_seconds(text if text[-1:].isalpha() else "") / 60)
    except ValueError:
        raise ValueError(f"must be a time such as 90m, 4h or 04:00:00, not {value!r}") from None


def clock_time(minutes: int) -> str:
    """Write minutes as HH:MM:SS. Hours run past 24, since PBS and Grid Engine know no days."""
    return f"{minutes // 60:02}:{minutes % 60:02}:00"
