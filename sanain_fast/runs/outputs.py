"""The files that a command writes for its user. None replaces a file that could be missed."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from sanain_fast.runs import storage

DIGESTS = ".derived.json"  # of the `derived` outputs in its folder, by name


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digests(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / DIGESTS).read_bytes()))
    except (OSError, ValueError, TypeError):  # then no file is known to be ours
        return {}


def note(path: Path, its_digest: str | None) -> None:
    """Record that a file is ours while it has this digest or, with None, that it is gone."""
    digests = _digests(path.parent) | {path.name: its_digest}
    if kept := {name: each for name, each in sorted(digests.items()) if each}:
        storage.write_json(path.parent / DIGESTS, kept)
    else:
        (path.parent / DIGESTS).unlink(missing_ok=True)


def unchanged(folder: Path) -> list[Path]:
    """Return the folder's files that are still as they were noted."""
    noted = _digests(folder)
    found = [path for path in folder.glob("*") if path.name in noted and path.is_file()]
    return [path for path in found if noted[path.name] == digest(path)]


@dataclass(frozen=True)
class Output:
    """Make it before the work is done, since that refuses a path that may not be written.

    Attributes:
        overwrite: whether the user gave `--overwrite`.
        derived: whether it is made from other files in its folder, which stay. It may then replace
            an earlier one, unless that was changed since it was written.
    """

    path: Path
    overwrite: bool
    derived: bool = False

    def __post_init__(self) -> None:
        self._check()

    def _check(self) -> None:
        path = self.path
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a file")
        if not (above := next(each for each in path.absolute().parents if each.exists())).is_dir():
            raise ValueError(f"{path} cannot be written, since {above} is a file")
        if self.overwrite or not os.path.lexists(path):
            return
        if not (self.derived and _digests(path.parent).get(path.name) == digest(path)):
            raise ValueError(f"{path} exists; give --overwrite, or write elsewhere")

    def write(self, content: bytes) -> None:
        self._check()  # a file may have come during the work
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        storage.write(self.path, content)
        if self.derived:
            note(self.path, digest(self.path))
