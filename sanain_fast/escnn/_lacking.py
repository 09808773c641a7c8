"""The errors for what escnn has and this package does not."""

from collections.abc import Callable
from typing import NoReturn

_ADVICE = "To keep escnn for this model and still speed it up, use sanain_fast.accelerate"


def lacks(what: str) -> NotImplementedError:
    return NotImplementedError(f"sanain_fast.escnn lacks {what}. {_ADVICE}")


def refuse(**arguments: object) -> None:
    """Raise for the first of these arguments that is not None."""
    for name, value in arguments.items():
        if value is not None:
            raise lacks(f"the argument {name}")


def missing_names(module: str) -> Callable[[str], NoReturn]:
    """Return a module's `__getattr__`."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(f"{module} lacks {name!r}. {_ADVICE}")

    return missing
