"""From the options of `mkscale label` to the constants of each phase."""

from argparse import Namespace
from typing import Any

from mkscale.data.ordering import some
from mkscale.data.phases import PhaseMap
from mkscale.errors import InputError
from mkscale.quantities import MATERIAL_KEYS, phase_index

_POISSON = 0.3  # as in a study
_SYMBOLS = {"young": "E", "poisson": "nu", "conductivity": "k"}
_EXAMPLES = {"young": "2.4,120", "conductivity": "1,0", "phase": "0"}


def check_material_options(given: Namespace) -> None:
    """What can be told without reading the source."""
    for property, keys in MATERIAL_KEYS.items():
        for key in keys:
            if property != given.property and getattr(given, key) is not None:
                raise InputError(
                    f"`{key}` is for `property` {property}, not {given.property}. Remove it."
                )
    if getattr(given, key := MATERIAL_KEYS[given.property][0]) is None:
        raise InputError(
            f"`property` {given.property} needs `{key}`, as in `{key}` {_EXAMPLES[key]}. "
            "mkscale info lists the phases."
        )


def material_of(given: Namespace, phases: PhaseMap) -> dict[str, Any]:
    if given.property == "tortuosity":
        return {"phase": phase_index(given.phase, phases.values)}
    material, count = {}, len(phases.values)
    for key in MATERIAL_KEYS[given.property]:
        listed = getattr(given, key) or [_POISSON]
        material[key] = listed * count if key == "poisson" and len(listed) == 1 else listed
        if len(material[key]) != count:
            may_lack = len(listed) > count and given.threshold is None and given.phases is None
            hint = " If these files lack a phase, list all in `phases`." if may_lack else ""
            raise InputError(
                f"`{key}` lists {len(listed)} {'value' if len(listed) == 1 else 'values'}, but "
                f"{given.source} has {count} {'phase' if count == 1 else 'phases'}: "
                f"{some(_stored(phases), 16)}. Give one for each, in that order.{hint}"
            )
    return material


def describe_material(material: dict[str, Any], phases: PhaseMap) -> list[str]:
    """A line for each phase, since a wrong order would give labels that look right."""
    lines = []
    for index, stored in enumerate(_stored(phases)):
        if "phase" in material:
            role = "conducts" if index == material["phase"] else "blocks"
        else:
            role = ", ".join(f"{_SYMBOLS[key]} = {own[index]:g}" for key, own in material.items())
        lines.append(f"{'' if phases.grains else 'stored value '}{stored}: {role}")
    return lines


def _stored(phases: PhaseMap) -> list[str]:
    if phases.threshold is not None:
        return [f"up to {phases.threshold:g}", f"above {phases.threshold:g}"]
    return list(map(str, phases.values))
