"""The commands. Each parses its arguments, calls the library, and prints."""

from mkscale.errors import with_options


def say(label: str, text: str) -> None:
    """Print one labelled line of a command's account of its work."""
    print(f"{label:<9} {with_options(text)}", flush=True)
