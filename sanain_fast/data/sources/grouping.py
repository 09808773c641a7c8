"""Which column of a table, or array of an .npz, names each sample's patient, slide or the like."""

import re
from collections.abc import Mapping, Sequence

from sanain_fast.data.sources import cells

NONE = "none"  # the value of --group-column that asks for no groups
IF_UNRELATED = f"if the samples are unrelated, give --group-column {NONE}"

_PLAIN = "patient|subject|participant|volunteer|donor|mouse|case|specimen|slide|wsi"
# Without an ending such as "id", these may name a kind of thing and not one of them.
_VAGUE = "group|person|individual|animal|lesion|eye|study|exam|scan|series|video|pat|subj"
_ID = "(id|uid|identifier|no|nr|num|number|code|barcode|index|idx|instanceuid)"
_NAME = re.compile(f"(({_PLAIN})({_ID}|name)?|({_VAGUE}){_ID}|pid|mrn)s?")


def letters(name: str) -> str:
    """Return one spelling for Subject ID, subject_id and SubjectID."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_group_name(name: str) -> bool:
    return _NAME.fullmatch(letters(name)) is not None


def identifies(name: str, values: Sequence[str]) -> bool:
    """Say whether a column holds patients or the like. One of yes and no says something else."""
    return is_group_name(name) and not cells.are_truths(values)


def _repeats(values: Sequence[str]) -> bool:
    filled = [value for value in values if value]
    return 1 < len(set(filled)) < len(filled)


def _keeps_whole(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Say whether each of the `inner` groups lies within one of the `outer`."""
    pairs = {(own, other) for own, other in zip(inner, outer, strict=True) if own}
    return len(pairs) == len({own for own, _ in pairs})


def chosen(columns: Mapping[str, Sequence[str]]) -> str | None:
    """Choose the groups among unused columns, which have a value for each sample.

    Of several, such as patients and their slides, this is the one that divides none of the others.
    """
    found = {
        name: values
        for name, values in columns.items()
        if identifies(name, values) and _repeats(values)
    }
    if not found:
        return None
    widest = [
        name
        for name, values in found.items()
        if all(_keeps_whole(values, other) for other in found.values())
    ]
    if not widest:
        raise ValueError(
            f"{' and '.join(map(repr, found))} group the samples in different ways; name the one "
            f"that no split may divide with --group-column, or {IF_UNRELATED}"
        )
    for name in widest:
        if all(found[name]):
            return name
    raise ValueError(
        f"{widest[0]!r} groups the samples, but is empty for {found[widest[0]].count(''):,} of "
        f"them; fill it in, or {IF_UNRELATED}"
    )


def note(name: str) -> str:
    return f"--group-column {name!r}: its values repeat, so they are taken as the groups"
