"""Reading a YAML file into typed settings, with errors that name the line or the key at fault."""

import difflib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from mkscale.errors import InputError, unreadable
from mkscale.options import NAME, Options
from mkscale.units import (
    canonical_size,
    duration_in_seconds,
    scheduler_megabytes,
    walltime_in_minutes,
)


class ConfigError(InputError):
    """A message that starts with the key at fault, and so lacks only the file's name."""


class KeyProblem(ValueError):
    """A fault of one key of a section. `problem` completes a sentence that starts with the key."""

    def __init__(self, key: object, problem: str) -> None:
        super().__init__(problem)
        self.key = str(key)

    @classmethod
    def of(cls, key: str, error: ValueError) -> Self:
        """Restate an error of the library, which may start with its own `key`."""
        problem = str(error)
        if named := re.match(r"`(\w+)` ", problem):
            key, problem = named[1], problem[named.end() :]
        return cls(key, problem.replace("`", ""))


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _split(lines: list[str]) -> list[str]:
    try:
        return [word for line in lines for word in shlex.split(line)]
    except ValueError:
        raise ValueError("has a quote that is not closed") from None


T = TypeVar("T")
OptionsT = TypeVar("OptionsT", bound=Options)
# Numbers may come as text, since that is how `--config` passes nested ones.
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Index = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(os.path.expanduser)]
Size = Annotated[str | None, BeforeValidator(lambda v: v if v is None else canonical_size(v))]
Seconds = Annotated[
    float | None, BeforeValidator(lambda v: v if v is None else duration_in_seconds(v))
]
Megabytes = Annotated[int, BeforeValidator(scheduler_megabytes)]
Minutes = Annotated[int, BeforeValidator(walltime_in_minutes)]
Command = Annotated[list[str], BeforeValidator(listed), AfterValidator(_split)]
Axis = Annotated[list[T], BeforeValidator(listed), Field(min_length=1)]


class Section(BaseModel):
    """A mapping in a YAML file, which refuses the keys that it does not declare."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return _with_known_keys(given, cls.model_fields)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [_explain(given, fault) for fault in error.errors()]
            raise ConfigError("\n".join(faults)) from None

    def _given(self, *keys: str) -> list[str]:
        return [k for k in keys if k in self.model_fields_set and getattr(self, k) is not None]

    def _one_of(self, *keys: str) -> str:
        given = self._given(*keys)
        if len(given) != 1:
            raise ValueError(f"needs exactly one of the keys {' and '.join(keys)}")
        return given[0]

    def _only_with(self, owner: str, *keys: str) -> None:
        for key in self._given(*keys):
            if not self._given(owner):
                raise KeyProblem(key, f"applies only with {owner}. Remove it")


def parse_options(options: type[OptionsT], given: Any) -> OptionsT:
    """Read a set of the library's options from its keys in a config."""
    kinds, values = options.kinds(), {}
    for key, value in _with_known_keys(given, options.kinds()).items():
        if value is None:
            if getattr(options, key) is not None:  # which is the default
                raise KeyProblem(key, "has no value. Give one, or remove the key")
            continue
        is_text = isinstance(value, str) or kinds[key] is NAME  # An array may be named 1.0.
        try:
            values[key] = kinds[key].parse(value) if is_text else as_numbers(value)
        except ValueError as error:
            raise KeyProblem.of(key, error) from None
    try:
        return options.of(values)
    except InputError as error:
        raise KeyProblem.of("", error) from None


def as_numbers(value: Any) -> Any:
    """Turn text that spells a number into that number, and 2.0 into 2, within lists too."""
    if isinstance(value, list | tuple):
        return [as_numbers(_not_boolean(item)) for item in value]
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return as_numbers(kind(value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def _with_known_keys(given: Any, known: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"must hold keys and values, not {given!r}")
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, 1, 0.7)
            hint = (
                f"Did you mean '{close[0]}'?" if close else f"The keys here are {', '.join(known)}."
            )
            raise KeyProblem(key, f"is not a known key. {hint}")
    return given


def _explain(given: Any, fault: Mapping[str, Any]) -> str:
    path = ""
    for step in fault["loc"]:
        if isinstance(given, Mapping):
            path += f".{step}"
            given = given.get(step)
        elif isinstance(given, list | tuple) and isinstance(step, int):
            path += f"[{step}]"
            given = given[step] if step < len(given) else None
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        path += f".{cause.key}"
    if cause is not None:
        problem = str(cause)
    elif fault["type"] == "missing":
        problem = "is missing"
    else:
        wanted = fault["msg"].split(", unable")[0].split(", got")[0].split(" after validation")[0]
        problem = f"is {fault['input']!r}, but should {wanted.partition(' should ')[2] or wanted}"
    if not problem.endswith((".", "?")):
        problem += "."
    return f"{path.removeprefix('.') or 'the config'} {problem}"


_DEEPEST, _MOST_VALUES = 50, 1_000_000
_TEXT_KEYS = {"column", "dataset", "key", "name", "results_dir", "site", "source", "table"}
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_NUMBER_OR_WORD = re.compile(r"-?[\d.]+(e[-+]?\d+)?|true|false|null", re.IGNORECASE)

Keys = tuple[str, ...]


def read_yaml_tree(path: Path, keys: str = "datasets and sweeps") -> yaml.MappingNode:
    """Return the nodes of a YAML file, which must be a mapping. `keys` says of what."""
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise unreadable(path, error) from None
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
    """Read a config file, and refuse the numbers that YAML reads otherwise than they are typed."""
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
    """Yield every value with the keys that lead to it. An item of a list has the empty key."""
    yield within, node
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _walk(value, (*within, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk(item, (*within, ""))


def _refuse_repeated_keys(path: Path, node: yaml.Node) -> None:
    # YAML keeps only the last, which would drop a sweep or a dataset without a word.
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
        if str(key.value) in seen:
            raise InputError(f"{_place(path, key)} repeats the key {key.value}. Merge the two.")
        seen.add(str(key.value))


def _place(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"
