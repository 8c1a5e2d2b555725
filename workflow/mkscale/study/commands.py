"""The `command` of an engine, as the words that a cell runs without any shell."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

SIZES = ("samples", "workers", "threads", "nodes")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_SHELL_SIGNS = re.compile(r"[|&;<>()$`*]")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_IN_A_SCRIPT = "Put that in a script, or use sh -c '… \"$1\"' sh {samples}"


def checked_command(command: str) -> str:
    """Refuse a command that needs a shell, or in which a value could become shell code."""
    try:
        words = shlex.split(command)
    except ValueError:
        raise ValueError("has a quote that is not closed") from None
    if not words:
        raise ValueError("is empty")
    if sign := _SHELL_SIGNS.search(_QUOTED.sub("", command)):
        raise ValueError(f"has {sign[0]}, but runs without a shell. {_IN_A_SCRIPT}")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"starts with {words[0]}, but runs without a shell. Put env before it")
    for word in words:
        if (found := _PLACEHOLDER.search(word)) and re.search(r"[\s|&;<>$`]", word):
            raise ValueError(
                f"has {found[0]} within '{word}', where a value could be read as code. "
                f"{_IN_A_SCRIPT}"
            )
    return command


def placeholders_in(command: str) -> set[str]:
    return set(_PLACEHOLDER.findall(command))


def words_of(command: str, values: Mapping[str, Any]) -> list[str]:
    """Split the command, and only then fill in the values, so that each stays within its word."""

    def text_of(found: re.Match[str]) -> str:
        value = values[found[1]]
        return value if isinstance(value, str) else json.dumps(value)

    words = map(os.path.expanduser, shlex.split(command))
    return [_PLACEHOLDER.sub(text_of, word) for word in words]
