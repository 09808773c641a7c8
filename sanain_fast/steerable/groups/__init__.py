"""The symmetry groups. Each file defines a subclass of `Group`, and is found by being here."""

from functools import cache
from typing import Any

from sanain_fast._lazy import import_all
from sanain_fast.steerable.group import Array, Group


@cache
def group_named(name: str) -> Group[Any]:
    families = [
        value
        for module in import_all(__name__)
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Group)
        and value.__module__ == module.__name__
    ]
    for family in families:
        if (group := family.named(name)) is not None:
            return group
    *others, last = sorted(repr(spelling) for family in families for spelling in family.spellings)
    raise ValueError(f"group must be {', '.join(others)} or {last}, such as 'C8', got {name!r}")


def group_with(motions: Array, finite: bool) -> Group[Any] | None:
    """Return the group whose elements these are or, if it is infinite, the least that has them."""
    count = len(motions)
    forms = {"C{}": 1, "D{}": 2}  # each with its number of elements for one rotation
    names = ["SO2", "O2"]
    if motions.shape[1] == 3:
        forms = {"C{}z": 1, "D{}z": 2, "C{}v": 2, "C{}zi": 2, "D{}zi": 4}
        names = ["SO2z", "O2z", "O2v", "SO2zi", "O2zi", "SO3", "O3"]
    if finite:
        names = [form.format(count // each) for form, each in forms.items() if count % each == 0]
        solids = {24: ["O"], 48: ["Oh"], 60: ["I"], 120: ["Ih"]} if motions.shape[1] == 3 else {}
        names += solids.get(count, [])
    return next((group for group in map(group_named, names) if group.contains(motions)), None)
