"""The names that people give to the splits."""

import re
from collections.abc import Mapping
from pathlib import Path

PLAIN = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAMES = PLAIN | {"validate": "val", "dev": "val"}
_WORD = "|".join(sorted(_NAMES, key=len, reverse=True))
_FILLER = r"(?:set|dataset|data|split|images?|imgs?|files|dir|folder|\d{1,4})"


def parted(name: str) -> tuple[str | None, str]:
    """Return the one split that a name mentions, and its other letters and digits."""
    letters = "".join(re.findall(r"[^\W_]", name.lower()))
    words = re.findall(_WORD, letters)
    return (_NAMES[words[0]], letters.replace(words[0], "")) if len(words) == 1 else (None, letters)


def split_of(name: str) -> str | None:
    """Return the split of a name that says nothing else, such as Train or validation_set."""
    split, rest = parted(name)
    return split if re.fullmatch(f"{_FILLER}{{0,3}}", rest) else None


def one_each(named: Mapping[Path, str | None]) -> dict[str, Path]:
    """Return each split's folder, given the split that each folder is named after, if any."""
    found: dict[str, Path] = {}
    for folder, split in named.items():
        if split and found.setdefault(split, folder) != folder:
            raise ValueError(f"{found[split]} and {folder} are both the {split} split; keep one")
    return found
