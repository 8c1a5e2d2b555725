"""Faults in a YAML file, which Snakemake reports without a line or not at all."""

from pathlib import Path

import yaml

from mkscale.errors import InputError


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
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{place}: {getattr(error, 'problem', error)}. Indent with spaces, put a space after "
            "each colon, and check the brackets."
        ) from None
    if not isinstance(top, yaml.MappingNode):
        raise InputError(f"{path} must hold the keys {keys}.")
    _refuse_repeated_keys(path, top, set())
    return top


def _refuse_repeated_keys(path: Path, node: yaml.Node, visited: set[int]) -> None:
    """YAML keeps only the last, which would drop a sweep or a dataset without a word."""
    if id(node) in visited or isinstance(node, yaml.ScalarNode):
        return
    visited.add(id(node))
    children = node.value
    if isinstance(node, yaml.MappingNode):
        children, seen = [value for _, value in node.value], []
        for key, _ in node.value:
            if key.value in seen:
                line = key.start_mark.line + 1
                raise InputError(f"{path}, line {line} repeats the key {key.value}. Merge the two.")
            seen.append(key.value)
    for child in children:
        _refuse_repeated_keys(path, child, visited)
