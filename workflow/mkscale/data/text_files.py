"""Text in the encodings that editors and spreadsheets save."""

from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from mkscale.errors import InputError

# Latin-1 takes the five bytes that cp1252 lacks, so that a foreign remark spoils no numbers.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV in UTF-8.")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")


def decode(content: bytes) -> str:
    """The first encoding that fits wins. Judging samples by their looks garbles short tables."""
    no_guessing: dict[str, Any] = {"steps": 1, "chunk_size": 0, "preemptive_behaviour": False}
    return str(from_bytes(content, cp_isolation=_ENCODINGS, **no_guessing).best())
