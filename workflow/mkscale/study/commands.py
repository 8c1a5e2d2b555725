"""The `command` of an engine, as the words that a cell runs without any shell."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

SIZES = ("samples", "workers", "threads", "nodes")
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{([A-Za-z_]\w*)\}")  # The first is an escape.
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.""")  # with nothing that a shell expands
_SHELL_SIGNS = re.compile(r"[|&;<>()$`*\n]|(?<!\S)#")
_INTERPRETER = re.compile(r"(.*/)?(\w{0,2}sh|python[\d.]*|perl|ruby|node|julia|Rscript)")
_IN_A_SCRIPT = "Put that in a script, or pass values as arguments: sh -c '… \"$1\"' sh {samples}"


def checked_command(command: str) -> str:
    """Refuse a command that needs a shell, or in which a value would become code."""
    command = re.sub(r"\\\n", "", command).strip()
    try:
        words = shlex.split(command)
    except ValueError:
        raise ValueError("has a quote that is not closed") from None
    if not words:
        raise ValueError("is empty")
    if sign := _SHELL_SIGNS.search(_QUOTED.sub("_", command)):
        found = "several lines" if sign[0] == "\n" else sign[0]
        raise ValueError(f"has {found}, but runs without a shell. {_IN_A_SCRIPT}")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"starts with {words[0]}, but runs without a shell. Put env before it")
    for program, option, word in zip(words, words[1:], words[2:], strict=False):
        is_code = re.fullmatch(r"-\w*[ce]", option) and (
            _INTERPRETER.fullmatch(program) or re.search(r"\s", word)
        )
        if is_code and placeholders_in(word):
            raise ValueError(f"has a value within '{word}', which is read as code. {_IN_A_SCRIPT}")
    return command


def placeholders_in(command: str) -> set[str]:
    return {name for _, name in _PLACEHOLDER.findall(command) if name}


def words_of(command: str, values: Mapping[str, Any]) -> list[str]:
    """Split the command, and only then fill in the values, so that each stays within its word."""

    def text_of(found: re.Match[str]) -> str:
        value = f"{{{found[1]}}}" if found[1] else values[found[2]]
        return value if isinstance(value, str) else json.dumps(value)

    words = map(os.path.expanduser, shlex.split(command))
    return [_PLACEHOLDER.sub(text_of, word) for word in words]
