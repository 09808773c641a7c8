"""The settings that are decided so far, and the way in which rules add to them."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sanain_fast.runs.settings import Settings

Choices = Iterator[tuple[str, object, str]]  # each is a setting, its value and the reason for it


class Decisions:
    """Begins with the flags, which need no reason. An undecided setting has its field's default."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.values = dict(flags)
        self.reasons: dict[str, str] = {}

    @property
    def settings(self) -> Settings:
        return Settings(**self.values)

    def take(self, choices: Choices, revising: Collection[str] = ()) -> None:
        """Take each choice whose setting is undecided, or is among those that it is `revising`."""
        for name, value, reason in choices:
            if name not in self.values or name in revising:
                self.values[name], self.reasons[name] = value, reason


def all_of(table: Mapping[str, object], reason: str) -> Choices:
    return ((name, value, reason) for name, value in table.items())
