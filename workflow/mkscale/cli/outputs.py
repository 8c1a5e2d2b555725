"""What a command prints, and what it may write."""

from mkscale.errors import with_options
from mkscale.io.outputs import check_outputs  # noqa: F401


def say(label: str, text: str) -> None:
    print(f"{label:<9} {with_options(text)}", flush=True)
