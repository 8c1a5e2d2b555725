"""The commands. Each parses its arguments, calls the library, and prints."""

from mkscale.errors import with_options


def say(label: str, text: str) -> None:
    """Print one labelled line of a command's account of its work."""
    print(f"{label:<9} {with_options(text)}", flush=True)


def roughly(voxels: float) -> str:
    """Return a number of voxels to two digits."""
    return f"{max(1, float(f'{voxels:.2g}')):.0f}"
