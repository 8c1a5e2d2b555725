"""What Snakemake does not tell of a YAML file: its faults, and which values are in quotes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mkscale.errors import InputError

_DEEPEST, _MOST_VALUES = 50, 1_000_000
_TEXT_KEYS = {"column", "dataset", "key", "name", "results_dir", "site", "source", "table"}
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_NUMBER_OR_WORD = re.compile(r"-?[\d.]+(e[-+]?\d+)?|true|false|null", re.IGNORECASE)

Keys = tuple[str, ...]


def read_yaml_tree(path: Path, keys: str = "datasets and sweeps") -> yaml.MappingNode:
    """The file's nodes, once they are known to be a mapping that can hold `keys`."""
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        # Snakemake takes JSON too, where a tab is only white space.
        top = yaml.compose(text.replace("\t", " ") if text.lstrip().startswith("{") else text)
    except RecursionError:
        raise InputError(f"{path} nests more than {_DEEPEST} deep. Flatten it.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{place}: {getattr(error, 'problem', error)}. Indent with spaces, put a space after "
            "each colon, and check the brackets."
        ) from None
    if not isinstance(top, yaml.MappingNode):
        raise InputError(f"{path} must hold the keys {keys}.")
    for count, (within, node) in enumerate(_walk(top)):
        if len(within) > _DEEPEST:
            raise InputError(
                f"{_place(path, node)} nests more than {_DEEPEST} deep, or holds itself. "
                "Flatten it, or remove the alias."
            )
        if count > _MOST_VALUES:
            raise InputError(f"{path} has over {_MOST_VALUES:,} values. Use fewer aliases.")
        _refuse_repeated_keys(path, node)
    return top


def check_config_file(path: Path) -> yaml.MappingNode:
    """Also refuse what YAML would read otherwise than it was typed."""
    for within, node in _walk(top := read_yaml_tree(path)):
        if node.tag not in _NUMBER_TAGS or within[0] == "user":
            continue
        number = yaml.safe_load(node.value)
        key = next(key for key in reversed(within) if key)
        octal_or_clock = re.fullmatch(r"[-+]?0\d[\d_]*", node.value) and abs(number) > 7
        if str(number) != node.value and (key in _TEXT_KEYS or octal_or_clock or ":" in node.value):
            raise InputError(
                f"{_place(path, node)}: YAML reads {key}: {node.value} as {number}. "
                "Put it in quotes, or write the number plainly."
            )
    return top


def param_value(node: yaml.Node) -> Any:
    """Read a param. Without quotes, it is a number, true, false or null if it looks like one."""
    text = node.value
    if not getattr(node, "style", None) and _NUMBER_OR_WORD.fullmatch(text):
        with suppress(ValueError):
            value = json.loads(text.lower())
            # A version such as 1.10 would not survive.
            if "e" in text.lower() or json.dumps(value) == text:
                return value
    return text


def scalar_nodes(node: yaml.Node) -> Any:
    """Return dicts and lists as loading would, but with the nodes themselves as their leaves."""
    if isinstance(node, yaml.MappingNode):
        yaml.SafeLoader("").flatten_mapping(node)  # It resolves `<<`.
        return {str(key.value): scalar_nodes(value) for key, value in node.value}
    return list(map(scalar_nodes, node.value)) if isinstance(node, yaml.SequenceNode) else node


def _walk(node: yaml.Node, within: Keys = ()) -> Iterator[tuple[Keys, yaml.Node]]:
    """Every value, with the keys that lead to it. An item of a list has the empty key."""
    yield within, node
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _walk(value, (*within, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk(item, (*within, ""))


def _refuse_repeated_keys(path: Path, node: yaml.Node) -> None:
    """YAML keeps only the last, which would drop a sweep or a dataset without a word."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
        if str(key.value) in seen:
            raise InputError(f"{_place(path, key)} repeats the key {key.value}. Merge the two.")
        seen.add(str(key.value))


def _place(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"
