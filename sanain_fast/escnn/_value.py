"""The base of groups, spaces, representations and field types."""

from hashlib import sha256
from typing import Self


class Value:
    """It never changes, and equals any other with the same key."""

    _key: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key == other._key

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)

    def __hash__(self) -> int:
        return hash(self._key)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def digest(*parts: object) -> str:
    """Return a short key that is the same in every process."""
    return sha256(repr(parts).encode()).hexdigest()[:16]
