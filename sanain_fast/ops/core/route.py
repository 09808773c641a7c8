"""One way to compute an op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sanain_fast.ops.core.spec import Spec

AnySpec = TypeVar("AnySpec", bound=Spec)


def no_reason(spec: Spec) -> None:
    return None


@dataclass(frozen=True)
class Route(Generic[AnySpec]):
    """
    Attributes:
        name: the method, such as "harmonic" or "dense". An op with only one calls it "kernel".
        backend: the name by which `use_backend` forces it. "torch" is plain PyTorch that is not
            the definition, and cannot be forced.
        run: computes a call, differentiably.
        obstacle: says why it cannot run a call, or returns None.
        drawback: says why it should run a call only if its backend is forced, or returns None.
        rank: where no trial decides, the lowest that can run does.
        speculative: whether it may well be slower than cuDNN, so that on a GPU it must win a trial.
    """

    name: str
    backend: str
    run: Callable[[AnySpec], Any]
    obstacle: Callable[[AnySpec], str | None] = no_reason
    drawback: Callable[[AnySpec], str | None] = no_reason
    rank: int = 0
    speculative: bool = False

    @property
    def title(self) -> str:
        return self.name if self.name == self.backend else f"{self.name} ({self.backend})"

    def objection(self, spec: AnySpec) -> str | None:
        """Say why it is no candidate for a call unless forced, or return None if it is one."""
        return self.obstacle(spec) or self.drawback(spec)


REFERENCE: Route[Any] = Route("reference", "reference", lambda spec: spec.reference(), rank=100)
