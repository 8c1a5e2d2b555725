"""A progress bar that shows only when work takes long, and writes little to a log."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

# A context for each pass over the samples, such as a progress bar. It gets the pass's description.
Announce = Callable[[str], AbstractContextManager[object]]


def bar_options(description: str) -> dict[str, Any]:
    form = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left"
    pause = 0.2 if sys.stderr and sys.stderr.isatty() else 5
    return {"desc": description, "bar_format": form, "delay": 1, "mininterval": pause}


def with_progress(items: Any, description: str, total: int | None = None) -> Any:
    from tqdm import tqdm

    return tqdm(items, total=total, **bar_options(description))
