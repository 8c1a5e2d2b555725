"""Sizes and durations as people write them."""

import humanfriendly

_SIZES = {"TB": 10**12, "GiB": 2**30, "GB": 10**9, "MiB": 2**20, "MB": 10**6, "kB": 1000, "B": 1}


def size_in_bytes(value: object) -> int:
    try:
        size = int(humanfriendly.parse_size(str(value)))
    except humanfriendly.InvalidSize:
        size = 0
    if size < 10**6:
        raise ValueError(f"must be a size of at least 1MB, such as 2GB, not {value!r}")
    return size


def canonical_size(value: object) -> str:
    """One spelling for each size, so that 1GB and 1000 MB name the same cell."""
    size = size_in_bytes(value)
    spellings = [f"{size // unit}{name}" for name, unit in _SIZES.items() if size % unit == 0]
    return min(spellings, key=len)


def duration_in_seconds(value: object) -> float:
    try:
        seconds = float(humanfriendly.parse_timespan(str(value)))
    except humanfriendly.InvalidTimespan:
        seconds = 0
    if seconds <= 0:
        raise ValueError(f"must be a duration such as 30s, 10m or 2h, not {value!r}")
    return seconds
